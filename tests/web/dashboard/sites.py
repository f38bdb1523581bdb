"""Small applications that mount the portal behind their own login: `sites.py FRAMEWORK PORT`.

`/login/NAME` signs in. Some names make the `tenant` function misbehave.
"""

import sys

import uvicorn
from werkzeug.serving import run_simple

from webhookd import Outbox

PREFIX = "/settings/webhooks"
NOTHING = {"none": None, "blank": "", "false": False, "true": True, "zero": 0, "object": object(), "list": []}


def tenant_named(name, not_found):
    if name == "raises":
        raise RuntimeError("the password is hunter2")
    if name == "hidden":
        raise not_found
    return NOTHING.get(name, name)


def asgi(outbox, *, asynchronous=False):
    from fastapi import FastAPI, HTTPException, Request
    from starlette.middleware.sessions import SessionMiddleware

    app = FastAPI()
    app.add_middleware(SessionMiddleware, secret_key="test")

    @app.get("/login/{name}")
    def login(request: Request, name: str):
        request.session["customer"] = name

    def customer_of(request):
        return tenant_named(request.session.get("customer"), HTTPException(404))

    async def customer_later(request):
        return customer_of(request)

    app.mount(PREFIX, outbox.portal(tenant=customer_later if asynchronous else customer_of))
    return app


def flask(outbox):
    from flask import Flask, request, session
    from werkzeug.exceptions import NotFound

    app = Flask("shop")
    app.secret_key = "test"

    @app.before_request
    def use_up_the_body():
        request.form.get("anything")

    @app.get("/login/<name>")
    def login(name):
        session["customer"] = name
        return ""

    portal = outbox.portal(tenant=lambda request: tenant_named(session.get("customer"), NotFound()))
    app.register_blueprint(portal.blueprint(), url_prefix=PREFIX)
    return app


urlpatterns = []


def django(outbox):
    import django
    from django.conf import settings
    from django.core.management import call_command

    settings.configure(
        SECRET_KEY="test",
        ALLOWED_HOSTS=["*"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"],
        DATABASES={
            "default": {
                "ENGINE": "django.db.backends.sqlite3",
                "NAME": "site.db",
                "ATOMIC_REQUESTS": True,
                "OPTIONS": {"transaction_mode": "IMMEDIATE"},
            }
        },
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.common.CommonMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
    )
    django.setup()
    call_command("migrate", verbosity=0)
    from django.contrib import auth
    from django.http import Http404, HttpResponse
    from django.urls import path

    from webhookd.django import portal

    def login(request, name):
        auth.login(request, auth.get_user_model().objects.get_or_create(username=name)[0])
        return HttpResponse()

    def customer_of(request):
        user = request.user
        return tenant_named(user.username, Http404()) if user.is_authenticated else user

    urlpatterns.append(path("login/<name>", login))
    urlpatterns.append(path(f"{PREFIX[1:]}/", portal(tenant=customer_of, outbox=outbox)))


if __name__ == "__main__":
    framework, port, outbox = sys.argv[1], int(sys.argv[2]), Outbox.from_config("webhookd.yaml")
    if framework.startswith("django"):
        django(outbox)
        from django.core.asgi import get_asgi_application
        from django.core.wsgi import get_wsgi_application
    if framework in ("flask", "django"):
        app = flask(outbox) if framework == "flask" else get_wsgi_application()
        run_simple("127.0.0.1", port, app, threaded=True)
    else:
        app = asgi(outbox) if framework == "asgi" else get_asgi_application()
        uvicorn.run(app, port=port, lifespan="off", access_log=False)
