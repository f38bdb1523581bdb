"""What `doctor` finds on Hermes's side, and the fix that it names."""

import json
import shutil

import pytest

from tests.hermes.versions import on_the_fork
from tests.support.waiting import eventually
from webhookd.agents.hermes import bundle
from webhookd.agents.hermes.checks import check_hermes
from webhookd.agents.hermes.plugin import loads
from webhookd.config import load_config

ENTRY = {"name": "ci", "url": "http://127.0.0.1:9/", "events": ["on_session_end"]}
LOAD = "import time; from hermes_cli.plugins import discover_plugins; discover_plugins()"
SHELL_HOOK = {"on_session_end": [{"command": "webhookd hook"}]}


def found(home, level):
    findings = check_hermes(load_config(home.config_path))
    return "\n".join(finding.message for finding in findings if finding.level == level)


@pytest.fixture
def installed(home):
    return home.configure(ENTRY).install()


def test_a_stand_alone_config_has_nothing_to_do_with_hermes(project):
    assert check_hermes(load_config(project.configure(ENTRY))) == []


def test_doctor_and_status_fail_until_the_plugin_is_installed(home):
    home.configure(ENTRY)
    for command in ("doctor", "status"):
        assert "not installed, so nothing is captured" in home.run(command, exits=1).stdout

    home.install().run("status")
    assert found(home, "error") == found(home, "warning") == ""


@pytest.mark.slow
def test_a_plugin_that_hermes_disabled_is_an_error_that_install_mends(installed):
    assert installed.start_hermes("plugins", "disable", "webhookd").wait(90) == 0
    assert "is disabled" in found(installed, "error")

    installed.install().script("")

    assert found(installed, "error") == ""
    assert "on_session_end" in loads.latest(installed.state_dir)["registered"]


def test_an_outdated_or_damaged_plugin_is_found(installed):
    installed.write(bundle.INSTALLED, json.dumps(bundle.record(installed.path) | {"digest": "older"}))
    assert "outdated" in found(installed, "warning")

    shutil.rmtree(installed.install().path / bundle.GATEWAY_HOOK_DIR)
    assert "missing or changed; run `webhookd hermes install`" in found(installed, "error")


def test_the_fix_names_the_profile(home, make_home):
    coder = make_home(home.path / "profiles" / "coder").configure(ENTRY)

    assert "run `webhookd hermes install --profile coder`" in found(coder, "error")


def test_safe_mode_is_an_error(installed):
    installed.dotenv(HERMES_SAFE_MODE="1")

    assert "unset HERMES_SAFE_MODE" in found(installed, "error")


def test_a_remote_config_is_named(installed):
    installed.dotenv(HERMES_CONFIG_BACKEND="remote")

    assert "add webhookd to plugins.enabled there" in found(installed, "warning")


def test_profiles_that_would_share_a_state_folder_are_an_error(installed, make_home, monkeypatch, tmp_path):
    make_home(installed.path / "profiles" / "coder").configure(ENTRY).install()
    monkeypatch.setenv("WEBHOOKD_STATE_DIR", str(tmp_path))

    assert "their events would mix" in found(installed, "error")


@pytest.mark.slow
def test_a_running_gateway_needs_a_restart_for_the_plugin_but_not_for_a_new_event(home):
    settings = home.gateway_settings("unused") | {"webhookd": {"autostart": False}}
    gateway = home.configure(ENTRY, **settings).start_gateway()
    restart = f"restart the Hermes gateway (pid {gateway.pid}) with `hermes gateway restart`"
    terminal = home.install().start_python(f"{LOAD}; print('loaded', flush=True); time.sleep(300)")
    terminal.wait_for("loaded")
    assert f"{restart}: it has not loaded the plugin" in found(home, "error")
    terminal.stop()
    gateway.stop(90)

    gateway = home.start_gateway()
    eventually(lambda: loads.running(home.state_dir))
    assert found(home, "error") == ""
    home.configure(ENTRY | {"events": ["post_llm_call"]}, **settings).install()
    assert found(home, "error") == ""
    assert f"(pid {gateway.pid}) captures post_llm_call from its next turn on" in found(home, "ok")
    home.wake()
    eventually(lambda: "post_llm_call" in [event["hook_event_name"] for event in home.spooled()])

    gateway.kill()
    gateway.wait()
    assert found(home, "error") == ""


@pytest.mark.slow
def test_event_names_are_judged_by_the_hermes_that_last_ran(home):
    events = ["post_compaction", "made_up", "command:*", "on_human_input_request", "pots_*", "pre_?lm_call"]
    home.configure(ENTRY | {"events": events}).install().script("")

    assert "this Hermes never fires post_compaction" in found(home, "warning")
    assert "Hermes never fires made_up" in found(home, "warning")
    assert "Hermes never fires pots_*" in found(home, "warning")
    assert "pre_?lm_call" not in found(home, "warning")
    assert "only `hermes gateway` fires command:*" in found(home, "ok")
    assert "sudo prompts need a newer Hermes" in found(home, "ok")


@pytest.mark.slow
def test_a_shell_hook_is_an_error_until_hermes_has_recorded_consent(home):
    home.configure(hooks=SHELL_HOOK, webhookd={"outbound": [ENTRY]})
    assert "lacks consent" in found(home, "error")

    home.script(f"""
        from agent.shell_hooks import register_from_config
        register_from_config({{"hooks": {SHELL_HOOK}}}, accept_hooks=True)
    """)

    assert found(home, "error") == found(home, "warning") == ""


def test_a_shell_hook_beside_the_plugin_would_capture_twice(home):
    home.configure(ENTRY, hooks=SHELL_HOOK, hooks_auto_accept=True).install()

    assert "on_session_end arrives twice" in found(home, "error")


def test_every_other_profile_with_entries_and_no_plugin_is_named(installed, make_home):
    profiles = installed.path / "profiles"
    make_home(profiles / "work").configure(ENTRY)
    make_home(profiles / "served").configure(ENTRY).install()
    make_home(profiles / "empty").configure()
    make_home(profiles / "piped").configure(ENTRY, hooks=SHELL_HOOK)

    assert found(installed, "error") == (
        'the profile "work" has entries and no plugin to capture for them; '
        "run `webhookd hermes install --profile work`"
    )
    for command in ("doctor", "status"):
        assert 'the profile "work"' in installed.run(command, exits=1).stdout


@pytest.mark.slow
def test_install_covers_the_profile_that_hermes_was_told_to_use(home, make_home, receiver):
    work = make_home(home.path / "profiles" / "work").configure(ENTRY | {"url": receiver.url})
    assert home.configure().start_hermes("profile", "use", "work").wait(90) == 0

    home.run("hermes", "install", "--yes")
    home.turn()

    assert receiver.wait_for(1, timeout=90)[0].json["profile"] == "work"
    assert found(home, "error") == found(work, "error") == found(work, "warning") == ""
    assert home.json("status", exits=None)["instance"] == "work"


@pytest.mark.parametrize(
    ("managed", "said"),
    [
        ({"hooks": {"outbound": [ENTRY | {"name": "audit"}]}}, '("audit"), but webhookd does not send them'),
        ({"plugins": {"enabled": ["other"]}}, "keeps the plugin from loading"),
        ({"plugins": {"disabled": ["webhookd"]}}, "keeps the plugin from loading"),
    ],
)
def test_what_an_administrators_config_hides_is_named(installed, monkeypatch, managed, said):
    path = installed.write("managed/config.yaml", json.dumps(managed))
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(path.parent))

    assert said in found(installed, "error")
    assert str(path) in found(installed, "error")


@pytest.mark.slow
@on_the_fork
def test_a_newer_hermes_tells_of_its_managed_config_and_of_the_events_that_it_can_drop(home):
    path = home.write("managed/config.yaml", json.dumps({"webhookd": {"outbound": [ENTRY]}}))
    home.configure(ENTRY | {"events": ["*"]}, webhookd={"autostart": False}).install()

    home.script("", env={"HERMES_MANAGED_DIR": str(path.parent)})

    assert str(path) in found(home, "error")
    assert "can drop transform_tool_result and transform_terminal_output when" in found(home, "warning")
    assert "post_tool_call" not in found(home, "warning")
    config = home.load()
    config["plugins"]["hook_callback_timeout"] = 0
    home.save(config)
    assert found(home, "warning") == ""


def test_summaries_from_shell_hooks_need_a_hook_for_each_part_of_a_turn(home):
    home.configure(ENTRY | {"events": ["summary:turn"]}, hooks=SHELL_HOOK, hooks_auto_accept=True)

    assert "no shell hook captures api_request_error, post_api_request," in found(home, "error")
    assert "summary:turn" not in found(home, "error")


@pytest.mark.parametrize(
    ("chosen", "warns"),
    [
        ({"default": "llama3", "provider": "custom", "base_url": "http://127.0.0.1:11434/v1"}, True),
        ({"default": "claude-sonnet-4-5", "provider": "anthropic"}, False),
        ({"default": "anthropic/claude-sonnet-4.5", "provider": "auto"}, False),
    ],
)
def test_a_budget_that_would_not_count_the_model_is_reported_before_its_first_call(home, chosen, warns):
    home.configure(model=chosen, webhookd={"budget": {"day": 5}})

    assert any("the budget leaves out" in each.message for each in home.findings()) == warns
