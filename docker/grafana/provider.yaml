apiVersion: 1
providers:
  - name: webhookd
    type: file
    options:
      path: /etc/grafana/dashboards
