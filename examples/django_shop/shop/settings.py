"""The shop takes its keys from the environment or from `.env`, which `examples/run.py` writes."""

import os
from pathlib import Path

from dotenv import load_dotenv

BASE_DIR = Path(__file__).parents[1]
load_dotenv(BASE_DIR / ".env")

DEBUG = "SHOP_DEBUG" in os.environ
SECRET_KEY = os.environ["SECRET_KEY"]
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "shop.urls"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "home"
INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "shop",
    "webhookd.django",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

if "PGDATABASE" in os.environ:  # The driver reads PGHOST, PGUSER and PGPASSWORD itself.
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": os.environ["PGDATABASE"]}}
else:
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "shop.db"}}

WEBHOOKD = {
    "encryption_key": os.environ.get("WEBHOOKD_KEY"),
    "event_types": {
        "order.placed": {
            "description": "You placed an order.",
            "example": {"id": 7, "item": "teapot", "price": 30},
        },
        "order.cancelled": {"description": "You cancelled an order.", "example": {"id": 7}},
    },
    "portal": {"title": "Tea shop", "back_url": "/", "stylesheet": "/look.css"},
}
if DEBUG:  # Customers may then aim webhooks at this machine, and without TLS.
    WEBHOOKD["tenants"] = {"allow_networks": ["127.0.0.1/32"], "allow_http": True}
