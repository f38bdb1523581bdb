import pytest

from webhookd import ConfigError
from webhookd.config.urls import show_url

PLANTED = "Zq7" + "plantedX9" + "vault42"
UUID = "3f2b8c1e-5d4a-4e6f-9a7b-0c1d2e3f4a5b"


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


@pytest.mark.parametrize(
    ("keys", "variables"),
    [
        ("headers: {X-Team: '${TEAM}'}", {"TEAM": "data-platform"}),
        ("headers: {X-Author: '${WHO}', X-Design: dark-mode}", {"WHO": "release-bot"}),
        (f"headers: {{X-Tenant-Id: {UUID}, Idempotency-Key: '{{{{ delivery_id }}}}'}}", {}),
        ("url: 'https://h/${TENANT_ID}/hook?env=${STAGE}'", {"TENANT_ID": UUID, "STAGE": "pre-production"}),
        (f"url: https://h/tenants/{UUID}/hook?org_id={UUID}", {}),
        ("url: 'https://h/job/${WHICH}/job/Deploy2Production/build'", {"WHICH": "nightly-build"}),
        ("url: https://h/Nightly-Build-2026-Release", {}),
        ("template: '${PROJECT_KEY}'", {"PROJECT_KEY": "PLATFORM-OPS"}),
    ],
)
def test_ids_and_names_are_not_masked(entry, keys, variables):
    config = entry(keys, **variables)
    assert (config.secrets, config.problems) == (frozenset(), ())


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ("headers: {X-Api-Key: '${V}'}", "V"),
        ("url: 'https://h/?token=${V}'", "V"),
        ("url: 'https://h/api/webhook/${HA_WEBHOOK_ID}'", "HA_WEBHOOK_ID"),
        ("url: 'https://ntfy.sh/${NTFY_TOPIC}'", "NTFY_TOPIC"),
        ("options: {routing_key: '${V}'}", "V"),
        ("oauth2: {token_url: 'https://h/', client_id: a, client_secret_env: V}", "V"),
        ("format: apprise\nurl: 'mailto://me:${V}@example.com'", "V"),
    ],
)
def test_a_credential_is_known_by_its_place_when_it_has_no_shape(entry, keys, name):
    config = entry(keys, **{name: "plain-old-words"})
    assert config.secrets == {"plain-old-words"}
    assert "plain-old-words" not in repr(config)


def test_an_apprise_urls_host_may_be_its_token(load):
    url = f"pbul://{PLANTED}/#channel"
    config = load(f"hooks: {{outbound: [{{url: '{url}', events: a, format: apprise}}]}}")
    assert PLANTED in config.secrets and PLANTED.lower() not in repr(config).lower()
    assert show_url(url) == "pbul://***"


def test_secrets_in_dotenv_are_listed_though_the_config_does_not_name_them(load, project):
    secret = {
        name: f"value-{number}"
        for number, name in enumerate(("OPENAI_API_KEY", "DB_PASSWORD_PROD", "GITHUB_PAT", "PGPASSWORD"))
    }
    urls = {"REDIS_URL": "redis://:r3dis-pass@h/0", "SLACK_WEBHOOK_URL": f"https://h/services/{PLANTED}"}
    harmless = {
        "LLM_MODEL": "gpt-4.1-mini",
        "GIT_AUTHOR": "release-bot",
        "TOKEN_URL": "https://login.test/token",
        "SSH_KEY": project.path,
        "SSH_PUBLIC_KEY": "ssh-ed25519 AAAA",
        "MAX_TOKENS": "128000",
        "AUTH_MODE": "client-credentials",
    }
    assert load("", **secret, **urls, **harmless).secrets == {*secret.values(), "r3dis-pass", PLANTED}
