"""`Outbox(**settings)`: whatever a file can say, with secrets as values."""

import asyncio
import re

import httpx
import pytest
from pydantic import SecretStr

from webhookd import ConfigError, Outbox
from webhookd.config.load import SETTINGS

ENTRY = {"name": "ci", "url": "http://127.0.0.1:9/ci", "events": ["*"]}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_settings_mean_what_they_do_in_a_file(project):
    given = {"max_size": "50GiB", "retention": {"failed": "2d"}, "instance": "shop", "redact": ["ord-\\d+"]}
    given |= {"database": str(project.path / "a.db"), "listen": "127.0.0.1:9", "migrate": False}
    project.configure(**given)
    with Outbox(**given, concurrency=None) as ours, Outbox.from_config(project.config_path) as filed:
        assert repr(ours._real.config.settings) == repr(filed._real.config.settings)
        assert ours._real.config.settings.max_size == 50 * 2**30


@pytest.mark.parametrize("name", sorted(SETTINGS.keys() - {"database"}))
def test_every_setting_is_checked_by_name_and_a_slip_is_mended(tmp_path, name):
    with pytest.raises(ConfigError, match=f"^{name}"):
        Outbox(database="a.db", **{name: [[{}]]})
    with pytest.raises(ConfigError, match=f'unknown setting "{name}x"; did you mean "{name}"'):
        Outbox(database="a.db", **{f"{name}x": 1})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"token": ""}, "token is empty"),
        ({"ingest_secret": str(SecretStr("abc"))}, "ingest_secret is only a mask"),
        ({"token": "a" * 20, "token_env": "TOKEN"}, "give token or token_env, not both"),
        ({"encryption_key": "short"}, "shorter than 32 characters"),
        ({"endpoint": [ENTRY]}, 'did you mean "endpoints"'),
        ({"endpoints": [ENTRY | {"timout": 3}]}, 'endpoints[0] has the unknown key "timout"; did you mean'),
        ({"endpoints": [ENTRY | {"bearer": 7}]}, "endpoints[0].bearer must be text"),
        ({"endpoints": [ENTRY | {"secret_env": "UNSET"}]}, "UNSET is not set; set it in the environment"),
    ],
)
def test_a_wrong_secret_or_entry_is_refused(tmp_path, given, words):
    with pytest.raises(ConfigError, match=re.escape(words)) as raised:
        Outbox(database="a.db", **given)
    assert ".env" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_secrets_given_as_values_are_used_and_masked():
    secrets = {name: f"{name}-Zx81Qm55Lp02" for name in ("bearer", "client", "token", "ingest")}
    oauth2 = {"token_url": "http://127.0.0.1:9/login", "client_id": "a", "client_secret": secrets["client"]}
    entries = [ENTRY | {"bearer": SecretStr(secrets["bearer"])}, ENTRY | {"name": "crm", "oauth2": oauth2}]
    entries[1]["url"], seen = "http://127.0.0.1:9/crm", {}

    def answer(request):
        seen[request.url.path[1:]] = request
        return httpx.Response(200, json={"access_token": "granted", "token_type": "Bearer"})

    async def deliver(outbox):
        async with outbox.worker(), asyncio.timeout(60):
            while len(seen) < 3:
                await asyncio.sleep(0.02)

    settings = {"token": secrets["token"], "ingest_secret": secrets["ingest"]}
    with Outbox(
        database="a.db", endpoints=entries, transport=httpx.MockTransport(answer), **settings
    ) as outbox:
        outbox.emit("note", {"said": " and ".join(secrets.values())})
        asyncio.run(deliver(outbox))
    assert seen["ci"].headers["authorization"] == f"Bearer {secrets['bearer']}"
    assert seen["crm"].headers["authorization"] == "Bearer granted"
    assert b"Zx81Qm55Lp02" not in seen["ci"].content
