"""Installing into a Hermes home and uninstalling: first a plan to show, then its carrying out."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from webhookd import spool
from webhookd.agents.hermes import bundle, control, handover, launch
from webhookd.agents.hermes.catalog import PLUGIN_EVENTS
from webhookd.agents.hermes.plugin import jobs, loads
from webhookd.agents.hermes.subscriptions import dig
from webhookd.config import Config, Settings, load_config
from webhookd.config.checks import refine
from webhookd.config.editing import yamltext
from webhookd.config.editing.files import ConfigFile, write_atomically
from webhookd.config.entry import HERMES_KEYS
from webhookd.config.locate import HERMES_NAME, ensure_state_dir, state_dir_for
from webhookd.errors import WebhookdError
from webhookd.redaction import Redactor


@dataclass
class Plan:
    config: Config
    file: ConfigFile
    text: str  # what config.yaml is to hold
    write: dict[Path, bytes] = field(default_factory=dict)
    remove: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def home(self) -> Path:
        return self.file.path.parent

    @property
    def changes_anything(self) -> bool:
        return bool(self.write or self.remove or self.text != self.file.text)

    def diff(self) -> list[str]:
        return list(map(Redactor(self.config).text, self.file.diff(self.text)))


def plan_install(home: Path) -> Plan:
    config = _load(home)
    file = ConfigFile(config.path)
    wanted = bundle.contents()
    write = {home / path: wanted[path] for path in bundle.outdated(home, wanted)}
    warnings = [problem.message for problem in config.problems if "reading it as" not in problem.message]
    if file.raw is None:
        warnings.append(f"{home} has no {HERMES_NAME} yet; if Hermes lives elsewhere, set HERMES_HOME")
    elif not json.detect_encoding(file.raw).startswith("utf-8"):
        warnings.append(f"Hermes reads only UTF-8, so it ignores {file.path}; save it as UTF-8")
    return Plan(config, file, handover.hand_over(file.text, config), write, warnings=warnings)


def plan_uninstall(home: Path) -> Plan:
    config = _load(home)
    file = ConfigFile(config.path)
    remove = [home / path for path in (bundle.GATEWAY_HOOK_DIR, bundle.PLUGIN_DIR) if (home / path).exists()]
    plan = Plan(config, file, handover.hand_back(file.text, config), remove=remove)
    if plan.changes_anything:
        plan.warnings = [*_backlog(config), *_what_hermes_ignores(config, file.text)]
    return plan


def install(plan: Plan) -> Path | None:
    """Returns the config's backup, if it changed. The plugin goes first, so no entry is left unserved."""
    state_dir = plan.config.state_dir
    ensure_state_dir(state_dir)
    for path, content in plan.write.items():
        write_atomically(path, content, 0o644)
    bundle.remove_leftovers(plan.home)
    backup = plan.file.replace(plan.text) if plan.text != plan.file.text else None
    config = load_config(plan.config.path)
    control.take_snapshot(config)
    if had_failed := launch.has_failed(str(state_dir)) or (state_dir / launch.TOLD).exists():
        (state_dir / launch.STARTING).unlink(missing_ok=True)
        launch.forget_failure(str(state_dir))
    # A worker of the webhookd before an upgrade must go, but what it was waiting to send must not stall.
    has_backlog = (control.stop(state_dir) or had_failed) and launch.may_have_backlog(str(state_dir))
    has_jobs = control.subscriptions_of(config).wants_derived(jobs.ALERTS) and jobs.any_scheduled(plan.home)
    if has_backlog or has_jobs:
        control.start_worker(config)
    return backup


def uninstall(plan: Plan) -> Path | None:
    """Returns the config's backup, if it changed. The outbox stays."""
    backup = plan.file.replace(plan.text) if plan.text != plan.file.text else None
    for folder in plan.remove:
        shutil.rmtree(folder)
    control.stop(plan.config.state_dir)
    return backup


def _load(home: Path) -> Config:
    path = home / HERMES_NAME
    if path.exists():
        return load_config(path, refine)
    return Config(path, state_dir_for(path), Settings(database="", instance="", source=""), endpoints={})


def _backlog(config: Config) -> list[str]:
    waiting = spool.summary(config.spool_dir).waiting
    try:
        pending = sum(endpoint.pending for endpoint in control.stored_endpoints(config))
    except WebhookdError as error:
        return [f"the outbox may hold a backlog, but cannot be read: {error}"]
    if not (pending or waiting):
        return []
    counts = f"{pending:,} in the outbox, {waiting:,} in the spool"
    return [f"still to be sent: {counts}; `webhookd flush` sends them, before or after this"]


def _what_hermes_ignores(config: Config, text: str) -> list[str]:
    warnings = []
    for name, endpoint in config.endpoints.items():
        ignored = sorted(endpoint.keys - HERMES_KEYS)
        ignored += [f"the event {event}" for event in endpoint.events if event not in PLUGIN_EVENTS]
        if ignored:
            warnings.append(f'endpoint "{name}": Hermes will ignore {", ".join(ignored)}')
    if dig(yamltext.load(text), "webhookd", "outbound"):
        warnings.append("the entries under webhookd.outbound stay there, where Hermes does not read them")
    hermes = loads.latest(config.state_dir)
    if config.endpoints and hermes and not hermes["builtin_sender"]:
        warnings.append("this Hermes has no sender of its own, so nothing will serve hooks.outbound")
    return warnings
