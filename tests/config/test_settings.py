import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhookd import ConfigError
from webhookd.config import Retention, load_config
from webhookd.config.units import parse_duration, parse_rate, parse_size


@pytest.mark.parametrize(
    ("keys", "field", "value"),
    [
        ("", "instance", "webhookd"),
        ("instance: 2026", "instance", "2026"),
        ("source: build-7", "source", "build-7"),
        ("concurrency: '32'", "concurrency", 32),
        ("retention: {delivered: 0}", "retention", Retention(delivered=0)),
        ("max_size: 1.5 GiB", "max_size", 3 * 2**29),
        ("redact: 'off'", "redact", False),
        ("autostart: no", "autostart", False),
        ("listen: 9000", "listen", ("127.0.0.1", 9000)),
        ("listen: '[::1]:9000'", "listen", ("::1", 9000)),
        (
            "database: 'postgres://u@db/x?sslmode=require'",
            "database",
            "postgresql+psycopg://u@db/x?sslmode=require",
        ),
        ("database: 'postgresql+asyncpg://db/x'", "database", "postgresql+psycopg://db/x"),
    ],
)
def test_a_setting_is_read_as_people_write_it(load, keys, field, value):
    assert getattr(load(f"webhookd: {{{keys}}}").settings, field) == value


@pytest.mark.parametrize("written", ["data/a.db", "./data/a.db", "sqlite:///data/a.db"])
def test_a_sqlite_path_is_relative_to_the_config(load, project, written):
    assert (
        load(f"webhookd: {{database: '{written}'}}").settings.database
        == f"sqlite:///{project.path / 'data/a.db'}"
    )


def test_the_database_variable_beats_the_setting(load):
    config = load("webhookd: {database: '${UNSET}'}", WEBHOOKD_DATABASE="postgresql://db/x")
    assert config.settings.database == "postgresql+psycopg://db/x"


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("database: 'mysql://db/x'", "postgresql:// URL"),
        ("database: 'postgres:/db/x'", "postgresql:// URL"),
        ("database: 'host=db password=x'", "postgresql:// URL"),
        ("database: ':memory:'", "would lose"),
        ("database: '${UNSET}'", "UNSET is not set"),
        ("listen: 'host:http'", "HOST:PORT"),
        ("redact: ['(']", "regular expression"),
        ("redact: ['a*']", "matches empty text"),
        ("retention: 7d", "must be a map"),
        ("encryption_key: KEY", 'did you mean "encryption_key_env"'),
        ("token: abc", 'did you mean "token_env"'),
    ],
)
def test_a_bad_setting_fails_the_config(load, keys, cause):
    with pytest.raises(ConfigError, match=f"^webhookd.yaml:2: .*{cause}"):
        load(f"webhookd:\n  {keys}")


def test_keys_come_from_one_variable_or_several_and_the_first_must_be_set(load):
    text = "webhookd: {encryption_key_env: [NEW, OLD]}"
    assert load(text, NEW="a, b c", OLD="d").settings.encryption_keys == ("a", "b", "c", "d")
    settings = load(text, OLD="d").settings
    assert (settings.encryption_key_env, settings.encryption_keys) == ("NEW", ())


def test_the_top_level_block_wins_over_the_plugins(load):
    config = load(
        "plugins: {entries: {webhookd: {settings: {source: a, instance: b}}}}\nwebhookd: {source: c}"
    )
    assert (config.settings.source, config.settings.instance, len(config.problems)) == ("c", "b", 1)


@pytest.mark.parametrize(
    ("path", "name"), [("h/config.yaml", "default"), ("h/profiles/coder/config.yaml", "coder")]
)
def test_the_instance_is_named_for_the_hermes_profile(project, path, name):
    assert load_config(project.write(path, "")).settings.instance == name


@given(st.integers(0, 999), st.integers(0, 999), st.integers(1, 999), st.sampled_from(["", " "]))
def test_quantities_add_up(hours, minutes, number, gap):
    assert parse_duration(f"{hours}{gap}h{gap}{minutes}{gap}min") == hours * 3600 + minutes * 60
    assert parse_duration(number) == parse_duration(f"{number}{gap}S") == number
    assert (parse_size(f"{number}{gap}KiB"), parse_size(f"{number}{gap}kB")) == (number * 1024, number * 1000)
    assert parse_rate(f"{number}{gap}/{gap}10m") == number / 600


@pytest.mark.parametrize("parse", [parse_duration, parse_size, parse_rate])
@pytest.mark.parametrize(
    "value", ["", "-1", "1,5", "1 2", "5x", "0/s", "1/0s", "nan", True, None, float("inf"), "9" * 40]
)
def test_nonsense_is_not_a_quantity(parse, value):
    with pytest.raises(ValueError, match="must be a"):
        parse(value)
