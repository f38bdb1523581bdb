global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yaml]

scrape_configs:
  # The figures come from the outbox and cover every worker, so one target is enough.
  - job_name: webhookd
    authorization:
      credentials_file: /tmp/token
    static_configs:
      - targets: ["serve:8655"]
