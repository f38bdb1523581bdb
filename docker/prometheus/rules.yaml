# Every `serve` of one outbox reports the same figures; `max by` makes one alert of them.
groups:
  - name: webhookd
    rules:
      - alert: WebhookdUnreachable
        expr: up{job="webhookd"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or cannot reach its database"

      - alert: WebhookdNoWorker
        expr: max by (job) (webhookd_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so nothing is being delivered

      - alert: WebhookdEndpointDown
        expr: max by (job, endpoint) (webhookd_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.endpoint }} is down; its deliveries are being kept"

      - alert: WebhookdDeliveriesHeld
        expr: max by (job, endpoint) (webhookd_deliveries_held) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} deliveries for {{ $labels.endpoint }} are held until someone acts"

      - alert: WebhookdBacklogOld
        expr: >-
          max by (job, endpoint) (webhookd_oldest_pending_age_seconds) > 1800
          unless max by (job, endpoint) (webhookd_deliveries_held + webhookd_breaker_open) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A delivery for {{ $labels.endpoint }} has waited {{ $value | humanizeDuration }}"

      - alert: WebhookdDeliveriesFailing
        expr: >-
          max by (job, endpoint) (increase(webhookd_deliveries_finished_total{state="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Deliveries for {{ $labels.endpoint }} have failed for good; replay them once it is mended"

      - alert: WebhookdOutboxNearlyFull
        expr: max by (job) (webhookd_outbox_size_bytes / webhookd_outbox_max_size_bytes) > 0.75
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The outbox is at {{ $value | humanizePercentage }} of max_size"
