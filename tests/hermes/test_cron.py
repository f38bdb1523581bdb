"""From `webhookd add phone` to alerts about the cron jobs of a real Hermes, on a real ntfy."""

import pytest

from tests.hermes.model import answer
from tests.hermes.versions import on_both
from tests.support.receiver import Reply
from tests.support.rig import Rig
from tests.support.servers import ntfy_messages, ntfy_server
from tests.support.waiting import eventually
from webhookd.agents.hermes import control

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400), on_both]

TOKEN = "ghp_" + "a1B2" * 9
# The process lives on after its jobs, as a gateway does.
SCHEDULER = """
import time
from hermes_cli.plugins import discover_plugins
from cron.jobs import create_job, trigger_job
from cron.scheduler import tick

for job in (
    create_job("BREAK, then sum up the news", "every 1h", name="News"),
    create_job("Count the stock", "every 1h", name="Stock", script="stock.sh"),
    create_job("", "every 1h", name="Backup", script="backup.sh", no_agent=True),
):
    trigger_job(job["id"])
discover_plugins()
tick(verbose=False)
print("ticked", flush=True)
time.sleep(600)
"""


def overloaded(request):
    if b"BREAK" in request.body:
        return Reply(500, {"error": {"type": "server_error", "message": "The mock is broken."}})
    return answer(request)


@pytest.fixture
def model(make_receiver):
    return make_receiver(overloaded)


@pytest.fixture
def home(make_home, tmp_path):
    """Under pytest, the fork's gateway starts only in a home other than `~/.hermes`."""
    return make_home(tmp_path / "hermes")


@pytest.fixture
def phone(home, tmp_path):
    """Gives the title and text of each message since the test that `add` sends."""
    gives_up_at_once = {"api_max_retries": 1, "auto_recovery_cycles": 0}
    config = home.configure(agent=gives_up_at_once, **home.gateway_settings("Go")).load()
    home.save({key: value for key, value in config.items() if key != "hooks"})
    with ntfy_server(tmp_path) as ntfy:
        home.run("add", "phone", f"{ntfy.origin}/phone", "--yes")
        yield lambda: sorted((each["title"], each["message"]) for each in ntfy_messages(ntfy, "phone")[1:])


def pass_minutes(rig, minutes):
    """A worker that Hermes started keeps the real time, so to the rig's its leases have all run out."""
    for _ in range(minutes):
        rig.advance(60)
        rig.instance.jobs.look()
        rig.act_on_deadlines()


def test_a_failed_job_and_a_failed_script_each_reach_the_phone_once(home, phone, receiver):
    home.run("add", "log", receiver.url, "--events", "summary:turn", "--yes")
    (home.path / "scripts").mkdir(exist_ok=True)
    home.write("scripts/backup.sh", f"echo 'no space left for {TOKEN}' >&2; exit 3\n")
    home.write("scripts/stock.sh", "echo 7 crates\n")

    home.start_python(SCHEDULER).wait_for("ticked", 240)

    def summaries():
        told = (each.json["extra"] for each in receiver.requests if b"summary:turn" in each.body)
        return {each["job"]: (each["outcome"], each["prompt"]) for each in told if each.get("job")}

    eventually(lambda: len(phone()) >= 2 and len(summaries()) == 2, 120)
    assert summaries() == {
        "News": ("failed", "BREAK, then sum up the news"),
        "Stock": ("completed", "Count the stock"),
    }
    (home.path / "cron" / ".tick.lock").unlink()  # No scheduler has run here, and so none can stop.
    with Rig(home) as rig:
        rig.open()
        eventually(lambda: rig.states(endpoint="phone").count("delivered") >= 2)
        pass_minutes(rig, 15)
        assert {each.name for each in rig.agents().jobs} >= {"News", "Stock"}
        rig.drain()
    (backup, why), (news, error) = phone()
    assert backup.startswith('Job "Backup" failed') and news.startswith('Job "News" failed')
    assert "code 3" in why and "no space left" in why and TOKEN not in why
    assert "The mock is broken" in error


def test_the_gateway_has_a_new_job_watched_and_its_end_reaches_the_phone_once(home, phone):
    gateway = home.start_gateway()
    eventually((home.path / "cron" / "ticker_heartbeat").exists, 120)
    control.stop(home.state_dir)
    create = home.start_hermes("cron", "create", "every 5m", "Say hello", "--name", "Hello")
    assert create.wait(120) == 0, create.output

    eventually(lambda: control.is_autostarted(home.state_dir), 90)
    gateway.stop()

    assert "a worker is watching 1 cron job" in [each.message for each in home.findings()]
    control.stop(home.state_dir)
    assert any(each.message.startswith("no worker is watching 1 cron job") for each in home.findings())
    with Rig(home) as rig:
        rig.open()
        pass_minutes(rig, 30)
        rig.drain()
    [(title, text)] = phone()
    assert title.startswith("The cron scheduler is not running") and '"Hello"' in text
