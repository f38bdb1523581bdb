"""Making one attempt: connections, proxies, TLS and tokens."""
