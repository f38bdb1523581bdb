# Edits apply within two seconds. The variables come from docker/.env.
hooks:
  outbound:
    # - name: ci
    #   url: https://ci.example.com/hooks/hermes
    #   events: [on_session_end]
    #   secret_env: CI_WEBHOOK_SECRET

webhookd:
  token_env: WEBHOOKD_TOKEN
  ingest_secret_env: WEBHOOKD_INGEST_SECRET
