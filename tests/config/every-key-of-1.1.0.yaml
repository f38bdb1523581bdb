hooks:
  outbound:
    - name: digest
      url: "https://example.com/{{ session_id }}?key=${KEY}"
      method: put
      events: [on_human_input_request, 404, post_tool_call]
      matcher: '\p{L}+'
      secret: ' inline '
      oauth2: {token_url: "HTTPS://login.test/t", client_id: 007, client_secret_env: KEY, scope: [a, b], params: {n: 1.10}}
      success_when: status == 302
      batch: {at: 9am, tz: utc, ndjson: y}
      quiet_hours: {from: 22:00, to: "07:00", tz: Europe/Paris}
      unanswered_after: [5m, 45s, 300]
      clear_when_answered: n
      when: "extra.team == '${KEY}'"
      options: {a: 0x1f, b: -.5, c: 1.5e3, d: 2026-01-02, e: ~, f: .inf, g: [N, "1"]}
    - {name: small, url: "http://h/", events: "*", batch: {max: "5", wait: 2, max_bytes: 1KiB}, retry: {max_delay: 0.2}}
    - {name: mail, url: "mailto://me@example.com", format: apprise, events: a, secret: null, unanswered_after: 1}
    - {name: held, url: "http://h/", events: a, retry: {statuses: 200}, tls: {key_file: .env}, batch: {tz: UTC}, omit: }
