"""`Outbox(transport=...)`."""

import asyncio
import gzip

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from webhookd import Outbox, verify

URL = "https://hooks.example.test/path-words"
ONCE = {"name": "out", "url": URL, "events": ["*"], "retry": {"max_attempts": 1}}


def deliver(outbox, **keys):
    async def run():
        async with outbox.worker(), asyncio.timeout(60):
            await outbox.aemit("order.paid", {"id": 7}, **keys)
            while (delivery := outbox.deliveries()[0]).state == "pending":
                await asyncio.sleep(0.01)
        return delivery

    with outbox:
        return asyncio.run(run())


@pytest.fixture
def through(tmp_path):
    def through(transport, **keys):
        transport = httpx.MockTransport(transport) if callable(transport) else transport
        return deliver(Outbox(database=tmp_path / "outbox.db", endpoints=[ONCE | keys], transport=transport))

    return through


def test_a_mock_gets_the_signed_request(through):
    requests = []
    delivery = through(lambda request: requests.append(request) or httpx.Response(204), secret="words")
    [request] = requests
    assert (delivery.state, request.method, request.url) == ("delivered", "POST", URL)
    assert verify(request.content, request.headers, "words")["extra"] == {"id": 7}


def test_an_asgi_application_gets_a_tenants_request(project):
    events = []

    async def hook(request):
        events.append(verify(await request.body(), request.headers, endpoint.secret))
        return Response()

    app = Starlette(routes=[Route("/path-words", hook, methods=["POST"])])
    project.dotenv(KEY="k" * 44)
    project.configure(encryption_key_env="KEY")
    outbox = Outbox.from_config(project.config_path, transport=httpx.ASGITransport(app))
    endpoint = outbox.endpoints.create(tenant="acme", url=URL)
    assert deliver(outbox, tenant="acme").state == "delivered"
    assert [event["data"] for event in events] == [{"id": 7}]


def test_tokens_come_through_it_too(through, monkeypatch):
    def answer(request):
        if request.url.path == "/token":
            return httpx.Response(200, json={"access_token": "abc"})
        return httpx.Response(200 if request.headers["authorization"] == "Bearer abc" else 400)

    monkeypatch.setenv("SECRET", "words")
    oauth2 = {
        "token_url": "https://login.example.test/token",
        "client_id": "me",
        "client_secret_env": "SECRET",
    }
    assert through(answer, oauth2=oauth2).state == "delivered"


@pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")
def test_nothing_goes_around_it_by_apprise(through, receiver):
    requests = []
    url = f"json://127.0.0.1:{receiver.port}/"
    delivery = through(
        lambda request: requests.append(request) or httpx.Response(204), url=url, format="apprise"
    )
    assert (delivery.state, receiver.requests) == ("delivered", [])
    assert [request.url.scheme for request in requests] == ["apprise"]


def test_a_compressed_answer_is_decoded_once(through):
    answer = httpx.Response(200, content=gzip.compress(b"queued"), headers={"Content-Encoding": "gzip"})
    assert through(lambda request: answer, success_when="text == 'queued'").state == "delivered"


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (httpx.ConnectError("no route"), "cannot connect to hooks.example.test: no route"),
        (httpx.ReadTimeout("slow"), "timed out"),
        (KeyError(URL), "the application's transport raised KeyError"),
        (FileNotFoundError(2, "gone"), "the application's transport raised FileNotFoundError"),
        (None, "the application's transport raised TypeError"),
    ],
)
def test_what_it_raises_is_a_failed_attempt(through, caplog, error, words):
    def answer(request):
        if error:
            raise error

    delivery = through(answer)
    assert delivery.state == "failed"
    assert words in delivery.detail
    assert "path-words" not in caplog.text + delivery.detail


@pytest.mark.parametrize("wrong", [httpx.BaseTransport(), httpx.MockTransport, print, "http://proxy"])
def test_what_is_no_asynchronous_transport_is_refused_and_makes_no_file(tmp_path, wrong):
    with pytest.raises(TypeError, match=r"transport must be an httpx\.AsyncBaseTransport"):
        Outbox(database=tmp_path / "new" / "outbox.db", transport=wrong)
    assert not (tmp_path / "new").exists()
