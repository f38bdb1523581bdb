"""One Hermes profile as this process sees it: what it subscribes to, and where its events go."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from .... import spool
from .. import launch
from ..subscriptions import Subscriptions, from_config, load_snapshot, version_of
from . import host, jobs
from .builtin import BuiltinSender
from .turns import Turns

INSTALLED = Path("plugins", "webhookd", "installed.json")


class Profile:
    def __init__(self, home: str, *, launch_profile: bool) -> None:
        """Raises OSError if webhookd is not installed in that home."""
        installed = json.loads(Path(home, INSTALLED).read_bytes())
        self.home = home
        self.digest: str = installed["digest"]
        self.hooks = host.hook_names() or frozenset(installed["hooks"])
        # Hermes began to limit and skip callbacks after 0.19.0, whose hooks `install` has written down.
        self.skips_callbacks = not self.hooks <= frozenset(installed["hooks"])
        self._launch_profile = launch_profile
        self._identity = os.lstat(home)
        self._use_folder(home)
        self._version: list[int] | None = None
        self._wanted: dict[str, bool] = {}
        self._subscriptions = Subscriptions(())
        self.builtin: BuiltinSender | None = None
        self.turns: Turns | None = None  # None until an endpoint names a summary or an alert
        self._refresh()

    def subscribed(self) -> frozenset[str]:
        """The names and patterns of the events that its config has named since this process began."""
        if version_of(self._config_path) != self._version:
            self._refresh()
        return self._subscriptions.events

    @property
    def answers(self) -> bool:
        return self._subscriptions.answers

    def wants(self, event: str) -> bool:
        self.subscribed()
        wanted = self._wanted
        if event not in wanted:
            wanted[event] = self._subscriptions.wants(event)
        return wanted[event]

    def write(self, event: dict[str, Any], *, via: str) -> None:
        taken = self.builtin.urls(event["hook_event_name"], event["tool_name"]) if self.builtin else ()
        spool.write(self._spool_dir, event, via=via, builtin=taken)
        self.start_worker()

    def resume_backlog(self) -> None:
        if launch.may_have_backlog(self.state_dir):
            self.start_worker()

    def have_jobs_watched(self) -> None:
        """A failed script and a stopped scheduler fire no hook, so a worker must be there before them."""
        self.subscribed()
        # What this process subscribes to only grows, and would start workers for an entry that is gone.
        wanted = load_snapshot(self.state_dir, self._version) or self._subscriptions
        idle = os.path.join(self.state_dir, launch.IDLE)
        if wanted.wants_derived(jobs.ALERTS) and jobs.may_need_watching(self._folder, idle):
            self.start_worker()

    def start_worker(self) -> None:
        if not self._subscriptions.autostart:
            return
        if launch.has_failed(self.state_dir):
            launch.tell_of_failure(self.state_dir, self.name)
        if launch.is_needed(self.state_dir):
            # Read again, so that a gateway needs no restart when `install` has named another webhookd.
            command = json.loads(Path(self._folder, INSTALLED).read_bytes())["command"]
            env = launch.environment(self._subscriptions.variables, self._variable)
            try:
                launch.start(command, self._config_path, self.state_dir, env)
            except OSError:
                launch.tell_of_failure(self.state_dir, self.name)

    def _use_folder(self, folder: str) -> None:
        self._folder = folder  # It is `home`, until the profile is renamed.
        self.name = Path(folder).name if Path(folder).parent.name == "profiles" else "default"
        self._config_path = os.path.join(folder, "config.yaml")
        self.state_dir = self._find_state_dir()
        with suppress(OSError):  # private from the start, should someone have removed it
            os.makedirs(self.state_dir, 0o700, exist_ok=True)
        self._spool_dir = os.path.join(self.state_dir, "spool")

    def _follow_rename(self) -> None:
        """A Hermes that runs through a rename goes on with the old path, where no worker would look."""
        for folder in Path(self.home).parent.glob("*") if self.name != "default" else ():
            with suppress(OSError):
                if str(folder) != self._folder and os.path.samestat(folder.lstat(), self._identity):
                    self._use_folder(str(folder))
                    self.turns = None

    def _refresh(self) -> None:
        self._follow_rename()
        version = version_of(self._config_path)
        config = host.config() if host.home() == self._folder else None  # Hermes reads only the firing one
        if config is None:
            latest = load_snapshot(self.state_dir) or Subscriptions(())
        else:
            latest = from_config(config, host.config(expanded=False) or config)
            if host.has_remote_config():  # The worker reads the file, which Hermes then does not.
                latest = load_snapshot(self.state_dir) or latest
            self.builtin = self.builtin or BuiltinSender(config, self.hooks)
        # Subscriptions only grow, so that no event is lost if the config is read while it is half saved.
        known = self._subscriptions
        self._subscriptions = Subscriptions(
            known.events | latest.events, known.variables | latest.variables, latest.autostart, latest.answers
        )
        self._wanted = {}
        self._version = version
        if self._subscriptions.derived and not self.turns:
            self.turns = Turns(self.state_dir)

    def _find_state_dir(self) -> str:
        chosen = self._variable("WEBHOOKD_STATE_DIR")
        if chosen:
            return os.path.abspath(os.path.expanduser(chosen))
        return os.path.join(self._folder, ".webhookd", "config")

    def _variable(self, name: str) -> str | None:
        if host.home() not in (None, self.home):
            return None
        return host.variable(name, launch_profile=self._launch_profile)
