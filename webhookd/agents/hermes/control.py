"""What the rest of webhookd tells the capturing side and the autostarted worker, through the state folder."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from webhookd import presence
from webhookd.agents.hermes import bundle, launch, subscriptions
from webhookd.config import Config, load_config
from webhookd.config.locate import HERMES_NAME, profile_of
from webhookd.errors import WebhookdError

if TYPE_CHECKING:
    from webhookd.operations.status import EndpointStatus

_STOP_TIMEOUT = 90.0  # an attempt in flight may take 60 s
_LOOK_EVERY = 0.02


def subscriptions_of(config: Config) -> subscriptions.Subscriptions:
    events = [
        event for endpoint in config.endpoints.values() if endpoint.enabled for event in endpoint.events
    ]
    return subscriptions.Subscriptions(events, config.variables, config.settings.autostart, config.answers)


def take_snapshot(config: Config) -> None:
    taken = subscriptions_of(config)
    with suppress(OSError):  # it only saves work, or stands in for Hermes's own loader
        subscriptions.save_snapshot(config.state_dir, taken, subscriptions.version_of(config.path))


def start_worker(config: Config) -> bool:
    """Start a worker as the plugin would, for a user who has no daemon. False where it would not."""
    state_dir = str(config.state_dir)
    in_hermes = config.path.name == HERMES_NAME and bundle.record(config.path.parent)
    if not (in_hermes and config.settings.autostart and launch.is_needed(state_dir)):
        return False
    env = launch.environment(config.variables, os.environ.get)
    launch.start(launch.own_command(), str(config.path), state_dir, env)
    return True


class RenameWatch:
    """A worker's paths lead nowhere once its profile is renamed, so it must make way for another."""

    def __init__(self, config_path: Path) -> None:
        self._home = config_path.parent
        self._was = self._home.stat() if profile_of(config_path) not in (None, "default") else None

    def new_config(self) -> Path | None:
        """Where the config is now, if the profile has been renamed."""
        if self._was is None or self._is_it(self._home):
            return None
        return next((home / HERMES_NAME for home in self._home.parent.glob("*") if self._is_it(home)), None)

    def hand_over(self) -> Path | None:
        """Start a worker under the new name, once this one has ended. None if there is no new name."""
        if path := self.new_config():
            start_worker(load_config(path))
        return path

    def hand_over_and_say(self) -> None:
        """For a worker that a person or a service started."""
        if path := self.hand_over():
            raise WebhookdError(f"the profile has been renamed; start this again with --config {path}")

    def _is_it(self, home: Path) -> bool:
        try:
            return self._was is not None and os.path.samestat(self._was, home.stat())
        except OSError:
            return False


def stored_endpoints(config: Config) -> list["EndpointStatus"]:
    """What the outbox knows of each endpoint. It makes no outbox where there is none."""
    from webhookd.instance import Instance  # It is slow to import, and `install` does without.
    from webhookd.operations.status import status

    with Instance.open(config.path) as instance:
        if instance.database.is_sqlite and not Path(instance.database.address).exists():
            return []
        return status(instance).endpoints


def is_autostarted(state_dir: Path) -> bool:
    """Whether an autostarted worker is alive or on its way."""
    return launch.is_starting(str(state_dir)) or presence.is_locked(state_dir / launch.LOCK)


def stop(state_dir: Path) -> bool:
    """End the autostarted worker and wait for it. False if there was none.

    The request is a held lock, not a signal: a recorded pid may by now be another process's, or be of
    another container, and a lock cannot outlive this process and stop a later worker.
    """
    if not is_autostarted(state_dir):
        return False
    request = presence.open_lock(state_dir / launch.STOP)
    deadline = time.monotonic() + _STOP_TIMEOUT
    try:
        asked = False
        while is_autostarted(state_dir):
            if time.monotonic() > deadline:
                raise WebhookdError(f"the worker has not stopped; see {state_dir / launch.LOG}")
            asked = asked or presence.try_lock(request)
            time.sleep(_LOOK_EVERY)
    finally:
        presence.close_lock(request)
    return True
