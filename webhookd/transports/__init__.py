"""Making one attempt: an httpx request, and the transports that carry it."""
