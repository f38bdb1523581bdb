"""Which events an endpoint wants, and how a tenant's endpoint is stored."""
