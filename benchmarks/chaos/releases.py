"""The releases that a chaos run deploys. Each has a config file, and perhaps a migration, of its own."""

import json
import shutil
from pathlib import Path
from typing import Any

import webhookd
from tests.stored import story
from tests.support.project import Project
from webhookd.outbox.database import migrate

CHANGED = ("session", "none")  # the endpoints whose entries differ from one release to the next

_MOST = 100
_MIGRATION = """
import sqlalchemy
from alembic import op

revision, down_revision = "{number:04d}", "{before:04d}"


def upgrade():
    op.add_column("webhookd_deliveries", sqlalchemy.Column("added_{number}", sqlalchemy.Text))
    op.add_column("webhookd_queue", sqlalchemy.Column("added_{number}", sqlalchemy.Text))
"""


def config_of(folder: Path, release: int) -> Path:
    return folder / (f"release-{release}.yaml" if release else "webhookd.yaml")


class Releases:
    """Each encrypts with a key that those before it lack, and has other URLs.

    An event says which release emitted it, and a release's filters refuse the events of the next. So a
    worker that acted on an old entry would cancel what a new one has accepted.
    """

    def __init__(self, project: Project, entries: list[dict[str, Any]], settings: dict[str, Any]) -> None:
        self._project, self._entries, self._settings = project, entries, settings
        self.newest = -1
        # All keys are written now, since an entry is as new as its `.env`.
        project.dotenv(**{f"KEY_{n}": f"{story.KEY}{n or ''}" for n in range(_MOST)})
        self.add()

    def add(self) -> int:
        self.newest = number = self.newest + 1
        entries = [
            entry | {"url": f"{entry['url']}/{number}", "unless": {"extra.release": number + 1}}
            if entry["name"] in CHANGED
            else entry
            for entry in self._entries
        ]
        keys = {"encryption_key_env": [f"KEY_{n}" for n in range(number, -1, -1)]}
        config = {"hooks": {"outbound": entries}, "webhookd": self._settings | keys}
        config_of(self._project.path, number).write_text(json.dumps(config, indent=2), encoding="utf-8")
        return number


def add_columns(folder: Path, database: str) -> None:
    """Migrate as a later webhookd would, with one revision more. It needs a process of its own."""
    if not (scripts := folder / "migrations").exists():
        shutil.copytree(migrate.scripts(), scripts)
    known = sorted(file.name[:4] for file in (scripts / "versions").glob("[0-9]*.py"))
    number = int(known[-1]) + 1
    text = _MIGRATION.format(number=number, before=number - 1)
    (scripts / "versions" / f"{number:04d}_trial.py").write_text(text, encoding="utf-8")
    migrate.scripts, migrate.REVISIONS = lambda: scripts, (*known, f"{number:04d}")
    webhookd.migrate(database)
