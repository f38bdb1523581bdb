"""A Django site that commits each order with its event. An order with an odd number is then declined."""

import os
from urllib.parse import urlsplit

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path

from webhookd import Outbox

url = urlsplit(os.environ["DATABASE_URL"])
database = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "NAME": url.path[1:]}
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    DEBUG_PROPAGATE_EXCEPTIONS=True,  # so that gunicorn logs them
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
)
wsgi = get_wsgi_application()
outbox = Outbox.from_config()


def order(request, tenant, n):
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("INSERT INTO orders VALUES (%s, %s)", [tenant, n])
        outbox.emit("order.paid", {"tenant": tenant, "n": n}, tenant=tenant, connection=connection)
        transaction.set_rollback(n % 2 == 1)
    return HttpResponse(status=402 if n % 2 else 201)


urlpatterns = [path("<tenant>/<int:n>", order)]
