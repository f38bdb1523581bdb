webhookd:
  database: shop.db                  # The shop's own, so that an order and its event commit together.
  encryption_key_env: WEBHOOKD_KEY   # Customers' URLs and secrets are stored encrypted.
  listen: 127.0.0.1:8655
  public_url: http://127.0.0.1:8655  # Where customers' browsers find the portal.
  # Remove this in production. It lets customers aim webhooks at this machine, and without TLS.
  tenants: {allow_networks: [127.0.0.1/32], allow_http: true}
