"""Django, set up inside the test's own process."""

from contextlib import contextmanager

import django
from django import db
from django.conf import settings
from sqlalchemy import make_url


def django_settings(url, **options):
    """An entry of `DATABASES` for that URL."""
    url = make_url(url)
    engine = "sqlite3" if url.get_backend_name() == "sqlite" else "postgresql"
    keys = {
        "NAME": url.database,
        "HOST": url.host,
        "PORT": url.port,
        "USER": url.username,
        "PASSWORD": url.password,
    }
    given = {key: value or "" for key, value in keys.items()}
    return {"ENGINE": f"django.db.backends.{engine}", "OPTIONS": options} | given


@contextmanager
def django_on(url, **options):
    """Point Django's default connection at a URL."""
    if not settings.configured:
        settings.configure()
        django.setup()
    db.connections["default"] = db.ConnectionHandler({"default": django_settings(url, **options)})["default"]
    try:
        yield db.connection
    finally:
        db.connection.close()
        del db.connections["default"]
