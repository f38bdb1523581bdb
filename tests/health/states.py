"""Every state that an endpoint, a delivery or the service can be in, reached with real workers.

Each function leaves the rig in its state. `state` notes the verdict that every view must then give.
"""

import threading
from collections import namedtuple
from datetime import UTC, datetime, timedelta

from tests.support.receiver import Reply
from tests.support.samples import new_secret
from tests.support.waiting import eventually
from webhookd import OutboxFullError

State = namedtuple("State", "reach level health delivery says told")
STATES = {}

QUICK = {"retry": {"first_delay": 0.001, "max_delay": 0.01}}
SLOW = {"retry": {"first_delay": "1h"}, "order_timeout": "1d"}


def state(level, health="ok", delivery=None, says=None, told=""):
    """`health` is the endpoint's, `delivery` the state of its first, and `told` our own events on the way."""
    return lambda reach: STATES.setdefault(
        reach.__name__, State(reach, level, health, delivery, says, told.split())
    )


class Scene:
    """The endpoint `ci`, whose receiver a state scripts, beside one that takes webhookd's own events."""

    def __init__(self, rig, receiver, alerts):
        self.rig, self.receiver, self.alerts = rig, receiver, alerts
        self.answer = threading.Event()

    def configure(self, settings=(), **keys):
        watcher = {"name": "alerts", "url": self.alerts.url, "events": ["webhookd:*"]}
        self.rig.configure({"url": self.receiver.url} | keys, watcher, **dict(settings))

    def send(self, answer=200, count=1, **keys):
        self.receiver.default = answer
        self.configure(**keys)
        self.rig.emit(count)

    def work(self, after=0):
        """Have a worker running, `after` seconds from now."""
        self.rig.stop(patience=0)
        self.rig.advance(after)
        self.rig.start()
        eventually(lambda: self.rig.status().workers)

    def until(self, **facts):
        eventually(lambda: all(getattr(self.row(), name) == value for name, value in facts.items()))

    def row(self):
        return next((row for row in self.rig.status().endpoints if row.name == "ci"), None)

    def fail_once(self, status=500):
        self.send(status, **SLOW)
        self.work()
        self.rig.wait_for_attempts(1)

    def go_down(self):
        self.send(503, **QUICK)
        self.work()
        self.until(health="down")

    def cancel(self):
        self.rig.cancel(endpoint="ci")
        self.until(pending=0)


@state("ok")
def untried(scene):
    scene.configure()


@state("ok", delivery="delivered")
def delivered(scene):
    scene.send()
    scene.rig.drain()


@state("ok", delivery="pending")
def being_sent_and_blocked(scene):
    scene.send(Reply(after=scene.answer), count=2, timeout=60)
    scene.work()
    scene.receiver.wait_for(1)


@state("ok", delivery="pending")
def waiting_for_a_person(scene):
    scene.configure(unanswered_after="1h")
    scene.rig.emit(name="on_human_input_request", request_id="r1")
    scene.work(after=600)


@state("ok", delivery="pending")
def in_quiet_hours(scene):
    start, end = (f"{datetime.now(UTC) + timedelta(hours=hours):%H:%M}" for hours in (-1, 2))
    scene.send(quiet_hours={"from": start, "to": end, "tz": "UTC"})
    scene.work(after=600)


@state("ok", delivery="pending")
def waiting_for_its_batch(scene):
    scene.send(batch={"at": f"{datetime.now(UTC) + timedelta(hours=2):%H:%M}", "tz": "UTC"})
    scene.work(after=600)
    scene.until(waiting="waiting for the next batch")  # Only a worker's turn finds that it is not full.


@state("ok", "paused", "pending")
def paused_for_a_time(scene):
    scene.send()
    scene.rig.pause("ci", 7200)
    scene.work(after=600)


@state("ok", delivery="cancelled")
def cancelled(scene):
    scene.send()
    scene.cancel()


@state("ok", "disabled")
def disabled(scene):
    scene.configure(enabled=False)


@state("ok", delivery="delivered", told="endpoint_down endpoint_up")
def recovered(scene):
    scene.go_down()
    scene.receiver.default = 200
    scene.until(delivered=1)


@state("ok", delivery="failed", told="delivery_failed")
def failed_and_dismissed(scene):
    scene.send(400)
    scene.rig.drain()
    scene.rig.dismiss()


@state("ok", delivery="failed", told="delivery_failed")
def failed_and_replayed_under_a_new_id(scene):
    scene.receiver.script(400)
    scene.send()
    scene.rig.drain()
    scene.rig.replay(new_id=True)
    scene.rig.drain()


@state("warning", "failing", "pending", "failing, with 1 waiting")
def retrying(scene):
    scene.fail_once()


@state("warning", "failing", "cancelled", "failing, with nothing waiting")
def failing_with_no_backlog(scene):
    scene.fail_once()
    scene.cancel()


@state("warning", delivery="delivered", says="waiting for up to 6m")
def slowed_by_its_rate_limit(scene):
    scene.send(count=3, rate_limit="1/h")
    scene.work()
    scene.until(delivered=1)
    scene.work(after=360)


@state("warning", "paused", "pending", "1 held: paused by hand")
def paused(scene):
    scene.send()
    scene.rig.pause("ci")


@state("warning", "unknown", "cancelled", "unknown until it is tried again", "endpoint_down")
def dead_then_paused_and_resumed(scene):
    scene.go_down()
    scene.cancel()
    scene.rig.pause("ci")
    scene.rig.resume("ci")


@state("warning", "removed", says="a pause does not follow a new name")
def renamed_while_paused(scene):
    scene.configure()
    scene.rig.pause("ci")
    scene.configure(name="new")


@state("warning", "disabled", "pending", "1 held: the endpoint is disabled")
def disabled_with_a_backlog(scene):
    scene.send()
    scene.configure(enabled=False)


@state(
    "warning",
    delivery="failed",
    says="1 failed or expired, and not replayed or dismissed",
    told="delivery_failed",
)
def failed_two_days_ago(scene):
    scene.send(400)
    scene.rig.drain()
    scene.rig.advance(2 * 86400)


@state("warning", says="timeuot")
def with_a_config_warning(scene):
    scene.configure(timeuot=5)


def stuck(status):
    def reach(scene):
        scene.fail_once(status)
        scene.work(after=310)

    reach.__name__ = f"stuck_on_{status}"
    return state("error", "failing", "pending", f"HTTP {status}", "endpoint_down")(reach)


stuck(500), stuck(401), stuck(404)


@state("error", "down", "pending", "down, with 1 waiting", "endpoint_down")
def down(scene):
    scene.go_down()


@state("error", "down", "cancelled", "down, with nothing waiting", "endpoint_down")
def down_with_no_backlog(scene):
    scene.go_down()
    scene.cancel()


@state("error", "paused", "pending", "410", "endpoint_down")
def paused_by_its_receiver(scene):
    scene.send(410)
    scene.rig.drain()


@state("error", "misconfigured", "pending", "UNSET is not set", "endpoint_down")
def with_an_unset_secret(scene):
    scene.send(secret_env="UNSET")


@state("error", "removed", "pending", "no longer in the config", "endpoint_down")
def renamed_with_a_backlog(scene):
    scene.send()
    scene.configure(name="new")


@state("error", delivery="pending", says="lacks the key", told="endpoint_down")
def encrypted_with_a_lost_key(scene):
    scene.rig.project.dotenv(OLD=new_secret(), NEW=new_secret())
    scene.send(settings={"encryption_key_env": "OLD"})
    scene.configure({"encryption_key_env": "NEW"})
    scene.work()
    scene.until(held=1)


@state("error", delivery="failed", says="1 failed in the last hour", told="delivery_failed")
def failed(scene):
    scene.send(400)
    scene.rig.drain()


@state("error", "removed", "failed", "1 failed in the last hour", "delivery_failed")
def renamed_with_failures(scene):
    failed.reach(scene)
    scene.configure(name="new")


@state("error", delivery="expired", says="1 expired in the last hour", told="delivery_failed")
def expired(scene):
    scene.send(expires_after="1m")
    scene.work(after=120)
    scene.until(pending=0)


@state("error", "paused", "pending", "not collecting", "outbox_full")
def with_a_full_outbox(scene):
    scene.configure({"max_size": "1MiB"})
    scene.rig.pause("ci")
    try:
        while True:
            scene.rig.emit(text="x" * 20_000)
    except OutboxFullError:
        pass


@state("error", says="could not be redacted", told="unhealthy")
def with_an_event_that_could_not_be_redacted(scene):
    scene.configure({"redact": [r"[\w.+-]+@[\w-]+\.[\w.]+"]})
    scene.rig.emit(text="0123456789abcdef" * 20_000 + " @.")


@state("error", says="could not take 1 event", told="unhealthy")
def with_events_that_the_spool_dropped(scene):
    scene.configure()
    scene.rig.drop_capture()


@state("error", delivery="pending", says="no worker is running")  # so nobody is there to tell
def with_no_worker(scene):
    scene.send()
