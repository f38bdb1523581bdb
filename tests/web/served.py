"""The service as the tests reach it: over a real socket, in a thread or as a process."""

import asyncio
import hashlib
import hmac
import json
import re
import socket
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from tests.support.waiting import eventually
from webhookd.clock import Clock, iso
from webhookd.instance import Instance
from webhookd.operations import tokens
from webhookd.operations.status import status
from webhookd.web import intake
from webhookd.web.app import ROUTERS
from webhookd.web.service import Service

TOKEN = "token-4f9c1d7e20b84a63"
INGEST_SECRET = "ingest-8a52e6b09c1d4f37"
GUARDED = {"token_env": "TOKEN", "ingest_secret_env": "INGEST_SECRET"}
KEY = "whsec_a2V5LTVkMGM4ZTJhN2IxNGY5MzYtYTRlOTFjN2I="
# Tenants' endpoints need a key. These may reach loopback, and a 400 gives a test a failed delivery.
FOR_TENANTS = GUARDED | {
    "encryption_key_env": "KEY",
    "public_url": "https://shop.example",
    "tenants": {"allow_networks": ["127.0.0.0/8"], "allow_http": True, "retry": {"final_statuses": [400]}},
}
BEARER = {"Authorization": f"Bearer {TOKEN}"}


class Client(httpx.Client):
    """It carries the token."""

    def __init__(self, url, instance=None, token=None):
        self.token = token or TOKEN
        super().__init__(base_url=url, headers=bearer(self.token), timeout=60, trust_env=False, verify=False)
        self.url, self.instance = url, instance

    def as_stranger(self, method, path, **options):
        return httpx.request(method, self.url + path, timeout=60, trust_env=False, verify=False, **options)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.base_url.port), timeout=30)

    def new_token(self, name, scope):
        return tokens.create(self.instance, name, scope)

    def add_endpoint(self, tenant, url, **fields):
        answer = self.post(f"/v1/tenants/{tenant}/endpoints", json={"url": url, **fields})
        assert answer.status_code == 201, answer.text
        return answer.json()

    def emit(self, name="on_session_end", *, to_tenant=None, **keys):
        """Post one event, and return its delivery ids by endpoint."""
        answer = self.post(
            f"/v1/tenants/{to_tenant}/events" if to_tenant else "/v1/events",
            json={"hook_event_name": name, **keys},
        )
        assert answer.status_code == 202, answer.text
        return answer.json()["receipts"][0]["deliveries"]

    def read(self, path, **params):
        answer = self.get(path, params=params)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def deliveries(self, **params):
        return self.read("/v1/deliveries", **params)["deliveries"]

    def wait_for(self, count, **params):
        eventually(lambda: len(self.deliveries(limit=1000, **params)) == count)
        return self.deliveries(limit=1000, **params)


@contextmanager
def in_thread(project, base_path=None):
    with Instance.open(project.config_path, clock=Clock()) as instance, ThreadPoolExecutor(1) as thread:
        service, done = Service(instance, "127.0.0.1", 0, base_path), Future()

        async def run():
            asyncio.wrap_future(done).add_done_callback(lambda _: service.stop(1))
            await service.run()

        running = thread.submit(asyncio.run, run())
        try:
            with Client(service.url, instance, service.own_token) as client:
                eventually(lambda: status(instance).workers)
                yield client
        finally:
            done.set_result(None)
            running.result()


def own_token(process):
    """From the link that a `serve` with no token in its config prints."""
    return re.search(r"/login\?token=(\w+)", process.output)[1]


def routes():
    """The method and path of every route."""
    found = [
        (method, route.path_format)
        for router in ROUTERS
        for route in router.routes
        for method in route.methods
    ]
    return [("POST", intake.PATH), ("POST", intake.TENANT_PATH), *found]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def entry(url, name="ci", **keys):
    return {"name": name, "url": url, "events": ["*"]} | keys


def as_hermes(secret=INGEST_SECRET, *, age=0, **extra):
    """The body and headers that Hermes's built-in sender would post."""
    id = uuid.uuid4().hex
    event = {"hook_event_name": "on_session_end", "tool_name": None, "tool_input": None, "session_id": "s1"}
    event |= {"cwd": "/srv", "profile": "default", "extra": extra}
    body = json.dumps(event | {"delivery_id": id, "timestamp": iso(time.time() - age)}, ensure_ascii=False)
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "Hermes-Agent-Outbound-Webhook",
        "X-Hermes-Event": "on_session_end",
        "X-Hermes-Delivery": id,
        "X-Hermes-Signature-256": "sha256=" + mac(secret, body.encode()),
    }
    return {"content": body.encode(), "headers": headers}


def mac(secret, data):
    return hmac.new(secret.encode(), data, hashlib.sha256).hexdigest()


def until_closed(connection):
    data = b""
    try:
        while chunk := connection.recv(65536):
            data += chunk
    except ConnectionResetError:
        pass
    return data.decode()
