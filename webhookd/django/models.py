"""webhookd's tables are not Django's models. This one is only what database routers are asked about."""

from django.db import models


class Outbox(models.Model):  # type: ignore[misc]
    class Meta:
        abstract = True
        app_label = "webhookd"
