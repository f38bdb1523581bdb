"""webhookd as a Django app. Django is imported only with `outbox` or `portal`."""
