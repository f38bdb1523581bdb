"""A config that follows edits to its files."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

from webhookd.config.entry import Refine
from webhookd.config.load import load_config, unrefined
from webhookd.config.locate import absolute
from webhookd.errors import ConfigError

Stamps = dict[Path, tuple[int, ...] | None]


class LiveConfig:
    """`current` is the last config that loaded; `error` says why a later edit was not taken."""

    def __init__(self, path: Path, refine: Refine = unrefined) -> None:
        self._path, self._refine = absolute(path), refine
        self._lock = threading.Lock()
        # Stamps are taken before reading, so that an edit during the read is seen next time.
        before = _stamps([self._path, self._path.with_name(".env")])
        self.current = load_config(self._path, refine)
        self._seen = _stamps(self.current.files) | before
        self.error: str | None = None

    def refresh(self) -> bool:
        """Reload if a file has changed. True if `current` is new."""
        with self._lock:
            stamps = _stamps(self._seen)
            if stamps == self._seen:
                return False
            self._seen = stamps
            try:
                # An editor that saves in place empties the file first. Taking that would skip events.
                if (stamp := stamps[self._path]) and stamp[0] == 0:
                    raise ConfigError(f"{self._path.name} is empty")
                config = load_config(self._path, self._refine)
            except ConfigError as error:
                self.error = str(error)
                return False
            self._seen = _stamps(config.files) | stamps
            self.current, self.error = config, None
            return True


def _stamps(paths: Iterable[Path]) -> Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
