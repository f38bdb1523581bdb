"""Whole files: their shapes, encodings and faults, and which entry gets which name."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.samples import sample_config
from webhookd import ConfigError
from webhookd.config import LiveConfig, find_config, load_config
from webhookd.config.entry import KEYS
from webhookd.config.load import SETTINGS
from webhookd.config.locate import ensure_state_dir, hermes_home

CI = "{name: ci, url: 'http://127.0.0.1:9/a', events: [one]}"


def outbound(*entries):
    return "hooks:\n  outbound:\n" + "".join(f"    - {entry}\n" for entry in entries)


def moved(entry):
    return f"plugins:\n  entries:\n    webhookd:\n      settings:\n        outbound: [{entry}]\n"


def test_a_hermes_config_gives_its_outbound_entries_and_nothing_else(load, monkeypatch):
    monkeypatch.setenv("CI_WEBHOOK_SECRET", "first")
    monkeypatch.setenv("REVIEWER_SECRET", "second")
    config = load(sample_config("three-uses"))
    summary = [(e.name, e.secret, e.timeout, e.line, e.in_hooks) for e in config.endpoints.values()]
    assert summary == [
        ("ci", "first", 10, 11, True),
        ("reviewer", "second", 10, 16, True),
        ("monitoring", None, 2, 20, True),
    ]
    assert config.problems == ()
    assert config.variables == {"CI_WEBHOOK_SECRET", "REVIEWER_SECRET", "WEBHOOKD_DATABASE"}


@pytest.mark.parametrize("shape", [f'"[{CI}]"', f"{{'0': {CI}}}", f"{{0: {CI}}}", CI])
def test_a_list_saved_in_another_shape_is_read_with_a_warning(load, shape):
    config = load(f"hooks:\n  outbound: {shape}\n")
    assert config.endpoints["ci"].hold is None
    assert [problem.message[:28] for problem in config.problems] == ["webhookd.yaml:2: outbound is"]


@pytest.mark.parametrize(
    "text", ["", "# nothing\n", "hooks:", "hooks: {}", "hooks: []", "hooks: {outbound: }"]
)
def test_a_config_may_have_no_endpoints(load, text):
    config = load(text)
    assert (dict(config.endpoints), config.problems) == ({}, ())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r\n\r\n"])
def test_encodings_and_line_ends_change_nothing(project, encoding, newline):
    text = "hooks:\n  outbound:\n  - name: café\n    url: http://h/\n    events: a\n    secret_env: KEY\n"
    project.write(".env", "KEY=clé\nOTHER=1\n".replace("\n", newline).encode(encoding))
    config = load_config(project.write("webhookd.yaml", text.replace("\n", newline).encode(encoding)))
    assert (config.endpoints["café"].secret, config.problems) == ("clé", ())


def test_anchors_and_merge_keys_work_from_anywhere_in_the_file(load):
    config = load("""
        a: &a {timeout: 3, events: [one], omit: [cwd]}
        b: &b {timeout: 4, order: none}
        other: !!python/object:os.system {x: 1, x: 2}
        hooks:
          outbound:
            - {<<: [*a, *b], name: 007, url: 'http://h/', events: [two]}
    """)
    endpoint = config.endpoints["007"]
    assert (endpoint.timeout, endpoint.order, endpoint.events, endpoint.omit) == (
        3,
        "none",
        ("two",),
        ("cwd",),
    )


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: [{f'*a{n - 1},' * 9}]}}\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hooks:\n  outbound:\n    - events: [*]\n", r":3: not valid YAML.*put quotes"),
        ("hooks:\n\toutbound: []\n", ":2: not valid YAML.*tabs"),
        ("```yaml\na: 1\n```\n", "remove the ``` lines"),
        ("a:\n  b:\xa01\n  c: 2\n", "no-break space"),
        ("a: 'open\nb: 1\n", "begins on line 1"),
        ("a: 1\nb: \x07\n", ":2: not valid YAML.*control character"),
        ("é: 'é é é é'\nb: \x07\n\n\n", ":2: not valid YAML.*control character"),
        ("a: 1\nb: {key:}\n", ":2: not valid YAML.*space after the colon"),
        ('a: "\\ud83d\\ude00"', ":1: not valid YAML.*write the character itself"),
        ("a: 1\n---\nb: 2\n", ":2: not valid YAML"),
        ("%YAML 1.7\n---\na: 1", "not valid YAML"),
        (b"a: 1\nb: caf\xe9\n", "line 2 is not valid UTF-8"),
        ("- name: ci\n", "must be a map"),
        (f"hooks: [{CI}]", "hooks must be a map"),
        ("hooks: {outbound: yes}", "outbound must be a list"),
        ("hooks:\n  outbound: '[{'", ":2: not valid YAML"),
        (BOMB + outbound("{options: {a: *a11}}"), "aliases"),
        (MERGES + outbound("*a11"), "aliases"),
        (outbound("&me {options: *me}"), "aliases"),
        ("[" * 1000, "nested too deeply"),
        ("#" * 3_000_000, "at most 2 MiB"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_an_unusable_file_is_refused_with_the_cause(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"outbound: [{CI}]", "put it under hooks"),
        (f"hook: {{outbound: [{CI}]}}", 'did you mean "hooks"'),
        (f"hooks: {{outbond: [{CI}]}}", 'did you mean "outbound"'),
        (outbound(CI) + "hooks: {a: 1}\n", "hooks is written twice"),
        (outbound(CI) + "hooks:\n", "hooks is written twice"),
    ],
)
def test_endpoints_that_would_be_silently_ignored_get_a_warning(load, text, warning):
    config = load(text)
    assert not config.endpoints and warning in config.problems[0].message


def test_an_entry_that_is_not_a_map_does_not_stop_the_others(load):
    config = load(outbound("http://h/", CI))
    assert [endpoint.hold is None for endpoint in config.endpoints.values()] == [False, True]


def test_a_derived_name_depends_on_url_and_matcher_as_written(load):
    def name(entry, **variables):
        (only,) = load(outbound(entry), **variables).endpoints
        return only

    plain = name("{url: 'http://host:81/x', events: a}")
    assert plain == "host-81-" + plain[-6:] == name("{url: 'http://host:81/x', events: b, timeout: 3}")
    assert plain != name("{url: 'http://host:81/x', events: a, matcher: t}")
    assert name("{url: '${CHAT}', events: a}") == name("{url: '${CHAT}', events: a}", CHAT="http://h/")


def test_a_name_may_hold_an_emoji_made_of_several(load):
    name = "ops \U0001f469\u200d\U0001f527"
    assert load(outbound(CI.replace("ci", name))).endpoints[name].hold is None


def test_entries_with_one_name_both_run(load):
    config = load(outbound(CI, CI.replace("/a", "/b")))
    assert [endpoint.url[-2:] for endpoint in config.endpoints.values()] == ["/a", "/b"]
    assert 'the name "ci" is taken by the entry on line 3' in config.problems[0].message


def test_a_pasted_copy_does_not_send_an_event_twice(load):
    config = load(outbound("{url: 'http://h/', events: [a]}", "{url: 'http://h/', events: [a, b]}"))
    assert [endpoint.events for endpoint in config.endpoints.values()] == [("a",), ("b",)]


@pytest.mark.parametrize(
    "again",
    ["{name: ci, url: 'http://h/new', events: [two]}", "{url: 'http://127.0.0.1:9/a', events: [two]}"],
)
def test_an_entry_in_hooks_supersedes_a_moved_one_and_takes_its_name(load, again):
    config = load(moved(CI.replace("}", ", omit: [cwd]}")) + outbound(again))
    assert [(e.name, e.events, e.in_hooks) for e in config.endpoints.values()] == [("ci", ("two",), True)]
    assert "superseded by the entry on line 8, which has no omit" in config.problems[0].message


def test_another_matcher_supersedes_nothing(load):
    config = load(moved(CI) + outbound("{url: 'http://127.0.0.1:9/a', events: [one], matcher: x}"))
    assert [endpoint.in_hooks for endpoint in config.endpoints.values()] == [False, True]


def test_dotenv_beats_the_environment_unless_it_is_blank(project, monkeypatch):
    for name in ("HOST", "KEY"):
        monkeypatch.setenv(name, "process")
    project.write(".env", "export HOST='file' # note\nKEY=\n\nnot a line\nURL=http://${HOST}/\n")
    config = load_config(
        project.write("webhookd.yaml", outbound("{name: a, url: '${URL}', events: a, secret_env: KEY}"))
    )
    assert (config.endpoints["a"].url, config.endpoints["a"].secret) == ("http://file/", "process")
    assert [problem.message for problem in config.problems] == [".env:4: this line is not NAME=value"]


def test_edits_to_the_config_its_dotenv_and_its_tls_files_apply(project):
    entry = {
        "name": "ci",
        "url": "http://h/",
        "events": "a",
        "secret_env": "KEY",
        "tls": {"ca_file": "ca.pem"},
    }
    live = LiveConfig(project.configure(entry))
    assert not live.refresh()
    project.dotenv(KEY="set")
    assert live.refresh() and "ca_file" in live.current.endpoints["ci"].hold
    project.write("ca.pem", "x")
    assert live.refresh() and live.current.endpoints["ci"].hold is None
    project.configure(entry | {"timeout": 3})
    assert live.refresh() and live.current.endpoints["ci"].timeout == 3
    assert not live.refresh()


@pytest.mark.parametrize("edit", ["hooks: [", "", "webhookd: {max_size: big}", None])
def test_a_broken_edit_keeps_the_last_good_config(project, edit):
    live = LiveConfig(project.write("webhookd.yaml", outbound(CI)))
    project.config_path.unlink() if edit is None else project.write("webhookd.yaml", edit)
    assert not live.refresh()
    assert "webhookd.yaml" in live.error and list(live.current.endpoints) == ["ci"]
    project.write("webhookd.yaml", outbound(CI))
    assert live.refresh() and live.error is None


def test_the_config_is_looked_for_in_order(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("HERMES_HOME", str(project.path / "hermes"))
    with pytest.raises(ConfigError, match="webhookd init"):
        find_config()
    hermes, coder = (
        project.write("hermes/config.yaml", ""),
        project.write("hermes/profiles/coder/config.yaml", ""),
    )
    assert find_config() == hermes
    assert project.write("webhookd.yaml", "") == find_config()
    assert find_config(for_hook=True) == hermes
    monkeypatch.setenv("WEBHOOKD_CONFIG", "named.yaml")
    assert project.write("named.yaml", "") == find_config()
    assert find_config(hermes) == hermes and find_config(profile="coder") == coder
    monkeypatch.setenv("HERMES_HOME", str(coder.parent))
    assert hermes_home() == coder.parent and find_config(profile="default") == hermes
    with pytest.raises(ConfigError, match="profile name"):
        find_config(profile="../coder")


def test_the_state_folder_is_private_and_ignored_by_git(load, project):
    state = load("").state_dir
    ensure_state_dir(state)
    assert state == project.state_dir and (state / ".gitignore").read_text() == "*\n"
    assert state.stat().st_mode & 0o077 == 0


SCRAPS = [
    *"[]{}:,-#&*!|>'\"\n \t%?0",
    ": ",
    "&a ",
    "*a",
    "<<: ",
    "${X}",
    "http://",
    "null",
    "1e9",
    "\\ud800",
    "\\U99999999",
]
SCRAPS += ["extra.a", "0x", "0b_", "!!int ", "!!bool ", ".nan", "\u0661", "~a", "\\0", "ca_file: ", "9" * 400]


@given(
    st.sampled_from(sorted(KEYS)), st.lists(st.sampled_from(SCRAPS), max_size=8).map("".join), st.booleans()
)
def test_any_value_gives_a_config_or_a_config_error(entry, key, value, quote):
    try:
        config = entry(f'{key}: "{value}"' if quote else f"{key}: {value}")
    except ConfigError as error:
        assert str(error).startswith("webhookd.yaml")
    else:
        assert config.endpoints
        assert all(problem.message.startswith("webhookd.yaml:") for problem in config.problems)


PADDING = "# a comment that makes the file long\n" * 8000


def described(config):
    return [(e.name, e.line, e.fingerprint) for e in config.endpoints.values()], config.problems


@pytest.mark.parametrize(
    "text",
    [
        *map(sample_config, ("three-uses", "as-people-type-it", "saved-as-a-string")),
        Path(__file__).with_name("every-key-of-1.0.0.yaml").read_text(),
        "a: &a {events: [y], secret: !!str 1}\n" + outbound("{<<: *a, url: 'http://h/', name: !x y}"),
    ],
    ids=lambda text: repr(text[:24]),
)
def test_a_long_file_is_read_like_a_short_one(load, text):
    assert described(load(f"{text}\n{PADDING}")) == described(load(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [("a: 1\nb: [*]\n", ":2: not valid YAML.*put quotes"), ("[" * 500_000, "not valid YAML.*nest")],
    ids=["alias", "depth"],
)
def test_a_long_file_that_is_not_yaml_is_refused(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text + PADDING)


def test_aliases_of_long_text_count_against_the_limit(load):
    with pytest.raises(ConfigError, match="400,000 values"):
        load(f"a: &a {'x' * 500_000}\n" + outbound(*["{template: *a}"] * 100))


def test_many_entries_of_one_name_each_get_their_own(load):
    config = load(outbound(*[CI] * 4))
    assert [name.split("-")[2:] for name in config.endpoints] == [[], [], ["2"], ["3"]]


@given(
    st.sampled_from(sorted([*SETTINGS, "outbound"])),
    st.lists(st.sampled_from(SCRAPS), max_size=8).map("".join),
)
def test_any_setting_gives_a_config_or_a_config_error(load, key, value):
    try:
        assert load(f"webhookd:\n  {key}: {value}").settings.database.startswith("sqlite:///")
    except ConfigError as error:
        assert str(error).startswith("webhookd.yaml")


def test_the_hermes_home_is_where_hermes_puts_it(monkeypatch):
    monkeypatch.setenv("HERMES_DATA_DIR_SUFFIX", "-beta")
    monkeypatch.setenv("HERMES_HOME", "$HOME/elsewhere")
    assert hermes_home() == Path.home() / "elsewhere"
    monkeypatch.delenv("HERMES_HOME")
    monkeypatch.delenv("LOCALAPPDATA", raising=False)
    assert hermes_home() == Path.home() / ".hermes-beta"


def test_commands_mean_the_profile_that_hermes_means(project, monkeypatch):
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("HERMES_HOME", str(project.path / "hermes"))
    default, coder = (project.write(f"hermes/{at}config.yaml", "") for at in ("", "profiles/coder/"))
    project.write("hermes/active_profile", "coder\n")

    assert find_config() == coder
    assert find_config(profile="default") == find_config(for_hook=True) == default
    project.write("hermes/active_profile", "deleted\n")
    assert find_config() == default
