# Two workers on PostgreSQL; one of them also serves HTTP. See docs/service.md.
name: webhookd

x-webhookd: &webhookd
  build:
    context: ..
    dockerfile: docker/Dockerfile
  env_file: .env # for the secrets that endpoints name
  environment:
    WEBHOOKD_DATABASE: postgresql://webhookd@postgres/webhookd
    PGPASSWORD: "${POSTGRES_PASSWORD:?set it in docker/.env}" # apart from the URL, it needs no escaping
    WEBHOOKD_TOKEN: "${WEBHOOKD_TOKEN:?set it in docker/.env}"
    WEBHOOKD_INGEST_SECRET: "${WEBHOOKD_INGEST_SECRET:?set it in docker/.env}"
  volumes:
    - ./config:/etc/webhookd:ro # the folder, since an editor's save replaces the file
  depends_on:
    postgres: {condition: service_healthy}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 75s # an attempt may take 60, and its result must then be recorded
  restart: unless-stopped

services:
  serve:
    <<: *webhookd
    ports: ["${PUBLISH:-127.0.0.1:8655}:8655"]

  worker:
    <<: *webhookd
    command: [run]
    healthcheck: {disable: true} # it has no port; `serve` reports how many workers are alive

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: webhookd
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?set it in docker/.env}"
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, because the server that runs during the first start answers on its socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=webhookd]
      interval: 5s
      retries: 12
    restart: unless-stopped

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    # Prometheus reads no variables, so the token goes by way of a file.
    entrypoint: [sh, -c]
    command:
      - >-
        printf %s "$$WEBHOOKD_TOKEN" > /tmp/token &&
        exec prometheus --config.file=/etc/prometheus/prometheus.yaml --storage.tsdb.path=/prometheus
    environment:
      WEBHOOKD_TOKEN: "${WEBHOOKD_TOKEN:?set it in docker/.env}"
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    restart: unless-stopped

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    # Left empty, the password would be "admin". `:?` would demand it even without this profile.
    entrypoint: [sh, -c]
    command:
      - >-
        : "$${GF_SECURITY_ADMIN_PASSWORD:?set GRAFANA_PASSWORD in docker/.env}" && exec /run.sh
    environment:
      GF_SECURITY_ADMIN_PASSWORD: "${GRAFANA_PASSWORD:-}"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/webhookd.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/webhookd.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/webhookd.json:ro
      - grafana:/var/lib/grafana
    restart: unless-stopped

volumes:
  postgres:
  prometheus:
  grafana:
