"""`.env`, `NAME_FILE`, and what becomes of a variable's value."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jinja2 import Environment, Template

from webhookd import ConfigError
from webhookd.config import LiveConfig, load_config

SIGNED = {"name": "ci", "url": "http://h/", "events": "a", "secret_env": "KEY"}
SIGNS = [*"'\"\\{}%# a1", "{{ 7*7 }}", "' or '", "%}", "${X}"]
HOSTILE = st.lists(st.sampled_from(SIGNS), max_size=5).map(lambda parts: f"a{''.join(parts)}z")


@given(HOSTILE)
def test_a_value_stays_text_in_expressions_and_headers(entry, monkeypatch, value):
    monkeypatch.setenv("V", value)
    endpoint = entry("""
        when: |
          ['${V}', "<${V}>", ${V}]
        headers: {Plain: "${V}", Mixed: "${V}{{ 1 + 1 }}{{ '${V}' }}"}
    """).endpoints["ci"]
    assert Environment().compile_expression(endpoint.when)() == [value, f"<{value}>", value]
    assert Template(endpoint.headers["Mixed"]).render() == f"{value}2{value}"
    plain = endpoint.headers["Plain"]
    assert (Template(plain).render() if "{{" in plain else plain) == value


def test_a_bare_number_is_a_number_in_an_expression(entry):
    assert entry("when: extra.n > ${LIMIT}", LIMIT="2.5").endpoints["ci"].when == "extra.n > 2.5"


def test_a_value_is_no_template_in_a_url(entry):
    assert entry("url: '${URL}'", URL="http://h/{{a}}").endpoints["ci"].url == "http://h/%7B%7Ba%7D%7D"
    assert entry("url: '${URL}/{{ a }}'", URL="http://h/{#").endpoints["ci"].url == "http://h/%7B#/{{ a }}"
    assert "only in its path" in entry("url: '${URL}{{ a }}'", URL="http://h").endpoints["ci"].hold


def test_an_unset_variable_is_read_from_its_file_and_follows_it(project):
    project.dotenv(KEY_FILE="secrets/key")
    live = LiveConfig(project.configure(SIGNED))
    assert "KEY_FILE must name a file" in live.current.endpoints["ci"].hold
    project.write("secrets/key", b"\xef\xbb\xbffrom-a-file\r\n")
    assert live.refresh() and live.current.endpoints["ci"].secret == "from-a-file"
    assert "from-a-file" in live.current.secrets
    project.dotenv(KEY_FILE="secrets/key", KEY="direct")
    assert live.refresh() and live.current.endpoints["ci"].secret == "direct"


def test_settings_are_read_from_files_too(project, monkeypatch):
    monkeypatch.setenv("WEBHOOKD_DATABASE_FILE", str(project.write("url", "postgres://db/x\n")))
    monkeypatch.setenv("TOKEN_FILE", str(project.write("token", "abc\n")))
    settings = load_config(project.configure(token_env="TOKEN")).settings
    assert (settings.database, settings.token) == ("postgresql+psycopg://db/x", "abc")


def test_a_byte_that_is_not_utf8_spoils_only_the_value_that_holds_it(project):
    project.write(".env", b"# caf\xe9\nKEY=cl\xc3\xa9 # \x92\nOTHER=caf\xe9\n")
    config = load_config(project.configure(SIGNED, SIGNED | {"name": "other", "secret_env": "OTHER"}))
    assert (config.endpoints["ci"].secret, config.endpoints["ci"].hold) == ("clé", None)
    assert "OTHER is not valid UTF-8" in config.endpoints["other"].hold


def test_a_dotenv_that_doubles_itself_is_refused(project):
    project.write(".env", "A=x\n" + "A=${A}${A}\n" * 24)
    with pytest.raises(ConfigError, match=r"\.env:22: a value can be at most 1 MiB"):
        load_config(project.configure())


def test_proxy_and_ca_variables_in_dotenv_beat_the_process(entry, project, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://process:1")
    monkeypatch.setenv("no_proxy", "corp.test")
    config = entry("", HTTPS_PROXY="http://me:pr0xy-pass@file:1", REQUESTS_CA_BUNDLE="ca.pem")
    network = config.endpoints["ci"].network
    assert (network["HTTPS_PROXY"], network["NO_PROXY"]) == ("http://me:pr0xy-pass@file:1", "corp.test")
    assert network["REQUESTS_CA_BUNDLE"] == str(project.path / "ca.pem")
    assert "pr0xy-pass" in config.secrets and "pr0xy-pass" not in repr(config)


SCRAPS = [b"KEY", b"A_TOKEN", b"_FILE", b"=", b"${KEY}", b"\xff\xfe", b"export ", b"HOOK", b"://"]
SCRAPS += [bytes([byte]) for byte in b"'\"\\#\n\r\0\xe9 a[~"]


@given(st.lists(st.sampled_from(SCRAPS), max_size=12).map(b"".join))
def test_any_dotenv_gives_a_config(project, raw):
    project.write(".env", raw)
    endpoint = load_config(project.configure(SIGNED)).endpoints["ci"]
    assert endpoint.secret or "KEY" in endpoint.hold
