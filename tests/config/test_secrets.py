import pytest

from webhookd.config.urls import show_url
from webhookd.errors import ConfigError

PLANTED = "Zq7" + "plantedX9" + "vault42"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://ci.example.com/hooks/hermes", "https://ci.example.com/hooks/hermes"),
        ("https://api.github.com/repos/o/r/dispatches", "https://api.github.com/repos/o/r/dispatches"),
        ("https://hooks.slack.com/services/T0/B0/abc", "https://hooks.slack.com/services/***/***/***"),
        ("https://api.telegram.org/bot1:abc/sendMessage", "https://api.telegram.org/***/sendMessage"),
        ("https://ntfy.sh/mytopic", "https://ntfy.sh/***"),
        ("http://me:p@ss@[::1]:81/?token=a&bare&abc==#b", "http://***@[::1]:81/?token=***&***&***"),
        ("http://me:pass/word@host/", "***"),
        ("not a url", "***"),
    ],
)
def test_a_url_is_shown_without_its_secret_parts(url, shown):
    assert show_url(url) == shown


@pytest.mark.parametrize(
    "keys",
    [
        *("secret: {}", "secret_env: VALUE", "previous_secret_env: VALUE", "bearer_env: VALUE"),
        *("url: https://me:{}@host/", "url: https://{}@host/", "url: https://host/a/{}/b"),
        *(
            "url: https://host/?t={}",
            "url: https://host/bot${{VALUE}}/sendMessage",
            "proxy: http://me:{}@host",
        ),
        *(
            "headers: {{Authorization: Bearer {}}}",
            "headers: {{X-Team: '${{VALUE}}'}}",
            "template: '${{VALUE}}'",
        ),
    ],
)
def test_every_resolved_secret_is_listed_for_masking_and_kept_out_of_reprs(entry, keys):
    config = entry(keys.format(PLANTED), VALUE=PLANTED)
    assert config.problems == ()
    assert PLANTED in config.secrets
    assert PLANTED not in repr(config)


@pytest.mark.parametrize(
    "keys",
    ["database: 'postgres://me:{}@db/x'", "token_env: V", "ingest_secret_env: V", "encryption_key_env: V"],
)
def test_the_settings_secrets_are_listed_too(load, keys):
    config = load(f"webhookd:\n  {keys.format(PLANTED)}", V=PLANTED)
    assert config.secrets == {PLANTED}
    assert PLANTED not in repr(config)


def test_ordinary_words_are_not_taken_for_secrets(load):
    text = """
        hooks:
          outbound:
            - url: "https://${HOST}:${PORT}/hooks/notifications/agent-events?wait=true&env=production"
              events: a
              secret: test
              headers: {Accept: application/json, X-Stage: "${STAGE}", X-Host: "${HOST}"}
            - {url: "https://api.github.com/repos/acme/website2026/dispatches", events: a}
            - {url: "${BASE}/hook", events: a}
        webhookd: {database: "postgresql://postgres:postgres@db/app"}
    """
    config = load(text, HOST="ci.example.com", PORT="8443", STAGE="staging", BASE="http://localhost:9000")
    assert (config.secrets, config.problems) == (frozenset(), ())


@pytest.mark.parametrize(
    "entry",
    [
        *("url: 'ftp://host/{}'", "url: 'http://me:{}/x@host/'", "url: 'host/{}'", "url: 'http://{}@host/'"),
        *("name: 'http://host/{}'", "secret_env: {}", "secret_env: '{}=='", "secret: *{}", "secret: '{}"),
        *("secret:{}", "{}", "secret: !{}!x y", 'headers: {{A: "{}\\n"}}', "headers: {{Authorization:{}}}"),
    ],
)
def test_no_message_or_derived_name_quotes_a_secret(load, entry):
    try:
        said = repr(load(f"hooks: {{outbound: [{{{entry.format(PLANTED)} }}]}}"))
    except ConfigError as error:
        said = str(error)
    assert "webhookd.yaml:1" in said
    assert PLANTED.lower() not in said.lower()
