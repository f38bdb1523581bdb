"""`webhookd hermes install` and `uninstall`, as they treat a user's files."""

import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from tests.support.samples import sample_config
from webhookd import ConfigError
from webhookd.agents.hermes import handover, install

CONFIG = """\
# my agent
model:
  api_key: "${MODEL_KEY}"   # stays a reference
hooks:
  outbound:
    # tell CI
    - name: ci
      url: "http://127.0.0.1:9/${CI_PATH}"  # inline
      events: [on_session_end]
display: {compact: yes}
"""
INSTALLED = """\
# my agent
model:
  api_key: "${MODEL_KEY}"   # stays a reference
display: {compact: yes}
plugins:
  enabled:
    - webhookd
  entries:
    webhookd:
      settings:
        outbound:
          # tell CI
          - name: ci
            url: "http://127.0.0.1:9/${CI_PATH}"  # inline
            events: [on_session_end]
"""
ENTRY = "{name: a, url: 'http://127.0.0.1:9/a', events: [on_session_end]}"


def files(home):
    return {path: path.read_bytes() for path in home.path.rglob("*") if path.is_file()}


def endpoints(home):
    return {e.name: (e.url, e.events, e.timeout) for e in home.config().endpoints.values()}


def uninstall(home):
    install.uninstall(install.plan_uninstall(home.path))


def test_install_shows_the_diff_keeps_a_backup_and_does_nothing_the_second_time(home):
    home.write("config.yaml", CONFIG).chmod(0o640)
    home.dotenv(MODEL_KEY="model-key-123", CI_PATH="hook")

    printed = home.run("hermes", "install", "--yes").stdout

    assert "-    - name: ci\n" in printed
    assert "+          - name: ci\n" in printed
    assert home.config_path.read_text() == INSTALLED
    assert stat.S_IMODE(home.config_path.stat().st_mode) == 0o640
    [backup] = home.path.glob("*.bak")
    assert (backup.read_text(), stat.S_IMODE(backup.stat().st_mode)) == (CONFIG, 0o600)

    before = files(home)
    assert "already installed" in home.run("hermes", "install").stdout
    assert files(home) == before


@pytest.mark.parametrize(("options", "exits"), [(["--dry-run"], 0), ([], 2)])
def test_without_consent_nothing_changes_and_the_diff_holds_no_secret(home, options, exits):
    home.write("config.yaml", sample_config("as-people-type-it"))
    before = files(home)

    done = home.run("hermes", "install", *options, exits=exits)

    assert "+          - name: office" in done.stdout
    assert files(home) == before
    for secret in ("example-token", "example-key", "inline-example-secret"):
        assert secret not in done.stdout + done.stderr


def test_install_removes_the_modules_that_only_an_earlier_plugin_had(home):
    earlier = home.write("plugins/webhookd/hermes/plugin/capture.py", "")
    neighbour = home.write("plugins/other/__init__.py", "")

    home.run("hermes", "install", "--yes")

    assert (earlier.exists(), neighbour.exists()) == (False, True)


def test_uninstall_restores_the_file_and_removes_the_plugin(home):
    home.write("config.yaml", sample_config("three-uses"))

    home.install().run("hermes", "uninstall", "--yes")

    assert home.config_path.read_text() == sample_config("three-uses")
    assert not [*home.path.glob("plugins/*"), *home.path.glob("hooks/*")]
    assert "not installed" in home.run("hermes", "uninstall").stdout


def test_uninstall_warns_of_a_backlog_and_of_keys_that_hermes_would_ignore(home):
    entry = {"name": "ci", "url": "http://127.0.0.1:9/", "events": ["on_session_end"], "omit": ["cwd"]}
    home.configure(entry, webhookd={"autostart": False}).install()
    home.run("emit", "on_session_end")
    home.run("hook", input='{"hook_event_name": "on_session_end"}')

    warnings = home.run("hermes", "uninstall", "--yes").stderr

    assert 'endpoint "ci": Hermes will ignore omit' in warnings
    assert "still to be sent: 1 in the outbox, 1 in the spool; `webhookd flush`" in warnings


@pytest.mark.parametrize(
    ("encoding", "line_end"),
    [("utf-8", "\r\n"), ("utf-8", "\r"), ("utf-8-sig", "\n"), ("utf-16", "\r\n"), ("utf-16-be", "\n")],
)
def test_the_encoding_and_line_ends_stay(home, encoding, line_end):
    def saved(text):
        return text.replace("my agent", "Zoë's 🤖").replace("\n", line_end).encode(encoding)

    home.write("config.yaml", saved(CONFIG))
    warnings = install.plan_install(home.path).warnings

    assert home.install().config_path.read_bytes() == saved(INSTALLED)
    assert any("save it as UTF-8" in warning for warning in warnings) == encoding.startswith("utf-16")


@pytest.mark.parametrize(
    "text",
    [
        sample_config("as-people-type-it"),
        sample_config("saved-as-a-string"),
        "",
        f"hooks: {{outbound: [{ENTRY}]}}",
        f"{{hooks: {{outbound: [{ENTRY}]}}, plugins: {{enabled: [other]}}}}\n",
        f"---\nhooks:\n  outbound:\n  - {ENTRY}\n...\n",
        f"hooks:\n  outbound:\n    '0': {ENTRY}\nplugins:\n",
        "hooks:\n  outbound:\n    url: http://127.0.0.1:9/a\n    events: [on_session_end]\n",
        f"hooks:\n  outbound: [{ENTRY}]\nplugins:\n  enabled: []\n  disabled: [webhookd, other]\n",
        f"shared: &entry {ENTRY}\nhooks:\n  outbound:\n    - *entry\n",
        "hooks:\n  outbound:\n  - url: http://127.0.0.1:9/\n    template: |\n      x\n\n       y\n",
    ],
    ids=lambda text: text[-40:],
)
def test_every_way_of_writing_the_entries_survives_there_and_back(home, text):
    home.write("config.yaml", text)
    before = endpoints(home)

    home.install()
    assert endpoints(home) == before
    assert handover.is_enabled(home.load())
    assert "outbound" not in home.load().get("hooks", {})
    assert not install.plan_install(home.path).changes_anything

    uninstall(home)
    assert endpoints(home) == before
    assert all(endpoint.in_hooks for endpoint in home.config().endpoints.values())
    assert not handover.is_enabled(home.load())


@settings(max_examples=30)
@given(
    flow=st.sampled_from([False, None, True]),
    indent=st.sampled_from([(2, 2, 0), (2, 4, 2), (4, 6, 3)]),
    width=st.sampled_from([20, 80]),
    notes=st.lists(st.text(st.sampled_from("ab #:-\n'\"é[{"), max_size=30), min_size=1, max_size=3),
    plugins=st.sampled_from([None, {}, {"enabled": ["x"]}, {"entries": {"x": {"settings": {"a": 1}}}}]),
)
def test_any_layout_keeps_its_meaning(home, flow, indent, width, notes, plugins):
    entries = [
        {"name": f"e{n}", "url": f"http://127.0.0.1:9/{n}", "events": ["a", "b"], "note": f"a{note}"}
        for n, note in enumerate(notes)
    ]
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.width = flow, width
    yaml.indent(*indent)
    yaml.dump({"hooks": {"outbound": entries}, "plugins": plugins, "z": f"a{notes[0]}"}, home.config_path)
    written = home.load()

    moved = handover.hand_over(home.config_path.read_text(), home.config())

    document = YAML(typ="safe", pure=True).load(moved)
    assert document["plugins"]["entries"]["webhookd"]["settings"]["outbound"] == written["hooks"]["outbound"]
    assert document["z"] == written["z"]


def test_an_entry_that_an_installer_adds_again_replaces_the_moved_one(home):
    home.configure({"name": "bridge", "url": "http://127.0.0.1:9/old", "events": ["a"]}).install()
    again = {"name": "bridge", "url": "http://127.0.0.1:9/new", "events": ["a"]}
    home.save(home.load() | {"hooks": {"outbound": [again]}})

    assert home.install().load()["plugins"]["entries"]["webhookd"]["settings"]["outbound"] == [again]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hooks: [\n", "not valid YAML"),
        ("plugins:\n  enabled: other\n", "plugins.enabled is not a list"),
        ("hooks:\n  outbound:\n  - {url: &u 'http://127.0.0.1:9/', events: a}\nother: *u\n", "YAML anchor"),
    ],
)
def test_a_config_that_cannot_be_edited_safely_is_left_alone(home, text, cause):
    home.write("config.yaml", text)
    before = files(home)

    with pytest.raises(ConfigError, match=cause):
        home.install()
    assert files(home) == before


def test_a_config_that_changes_while_the_question_waits_is_not_overwritten(home):
    home.write("config.yaml", CONFIG)
    plan = install.plan_install(home.path)
    home.write("config.yaml", CONFIG + "new: 1\n")

    with pytest.raises(ConfigError, match="has just changed"):
        install.install(plan)
    assert home.load()["new"] == 1


def test_a_linked_config_stays_a_link(home, tmp_path):
    (tmp_path / "dotfile.yaml").write_text(CONFIG)
    home.config_path.symlink_to(tmp_path / "dotfile.yaml")

    assert home.install().config_path.is_symlink()
    assert (tmp_path / "dotfile.yaml").read_text() == INSTALLED


def test_profiles_are_installed_one_by_one_or_all_at_once(home, make_home):
    coder, writer = (make_home(home.path / "profiles" / name).configure() for name in ("coder", "writer"))
    home.configure()

    def installed():
        return [handover.is_enabled(each.load()) for each in (home, coder, writer)]

    assert "--all-profiles" in home.run("hermes", "install", "--yes").stdout
    home.run("--profile", "coder", "hermes", "install", "--yes")
    assert installed() == [True, True, False]
    home.run("hermes", "install", "--yes", "--all-profiles")
    assert installed() == [True, True, True]
    assert 'no profile "codr"' in home.run("hermes", "install", "--profile", "codr", exits=2).stderr
