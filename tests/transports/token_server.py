"""An OAuth2 token server built on Authlib and Flask, and a receiver's check of its tokens."""

import logging
import threading
from contextlib import contextmanager

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin, grants
from flask import Flask
from werkzeug.serving import make_server

from tests.support.receiver import Reply

CLIENT_ID, SECRET = "hooks:prod", "p+ss wörd/=&%41"


class _Client(ClientMixin):
    def __init__(self, method):
        self.method = method

    def get_client_id(self):
        return CLIENT_ID

    def check_client_secret(self, secret):
        return secret == SECRET

    def check_endpoint_auth_method(self, method, endpoint):
        return method == self.method

    def check_grant_type(self, grant_type):
        return grant_type == "client_credentials"

    def get_allowed_scope(self, scope):
        return scope or ""


class _Grant(grants.ClientCredentialsGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = ("client_secret_basic", "client_secret_post")


class TokenServer:
    def __init__(self, method, expires_in):
        self.issued, self.valid, self.forms, self.requests = [], set(), [], 0
        self.app = Flask(__name__)
        self.app.config["OAUTH2_TOKEN_EXPIRES_IN"] = {"client_credentials": expires_in}
        self.app.config["OAUTH2_SCOPES_SUPPORTED"] = ["events.write", "events.read"]
        self._server = AuthorizationServer(
            self.app, lambda name: _Client(method) if name == CLIENT_ID else None, self._save
        )
        self._server.register_grant(_Grant)
        self.app.post("/token")(self._issue)

    def guard(self, request):
        """A receiver's answer, which echoes the token."""
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return Reply(200 if token in self.valid else 401, f"saw {token}")

    def _issue(self):
        self.requests += 1
        return self._server.create_token_response()

    def _save(self, token, request):
        self.issued.append(token["access_token"])
        self.valid.add(token["access_token"])
        self.forms.append(dict(request.form))


@contextmanager
def token_server(method="client_secret_basic", expires_in=3600):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    tokens = TokenServer(method, expires_in)
    server = make_server("127.0.0.1", 0, tokens.app)
    tokens.url = f"http://127.0.0.1:{server.port}/token"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield tokens
    finally:
        server.shutdown()
        server.server_close()
