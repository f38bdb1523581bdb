"""What root makes in another user's folder becomes that user's, whose own processes must use it next.

Standard library only, since `webhookd hook` imports it. For any other user, nothing here changes an owner.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path

_state_dirs: set[Path] = set()  # those of other users, which this process has used


def is_root() -> bool:
    return hasattr(os, "geteuid") and os.geteuid() == 0


def make_folder(path: Path, mode: int = 0o777) -> None:
    """Make it, and any above it that are missing. Raises OSError."""
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(mode, parents=True, exist_ok=True)
    for folder in reversed(missing):
        give(folder)


def give(path: Path) -> None:
    """Let the owner of the folder own this file or folder in it."""
    if is_root():
        with suppress(OSError):
            folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
            try:
                _give(folder, path.name)
            finally:
                os.close(folder)


def note_state_dir(path: Path) -> None:
    """Many parts write in a state folder, so its files are given over together, by `give_state`."""
    if is_root() and path.stat().st_uid != 0:
        _state_dirs.add(path)
        with suppress(OSError):  # Hermes could not write to a spool that was root's, even for a moment.
            make_folder(path / "spool", 0o700)


def give_state() -> None:
    for path in list(_state_dirs):
        with suppress(OSError):
            for _, folders, files, folder in os.fwalk(path):
                for name in (*folders, *files):
                    with suppress(OSError):
                        _give(folder, name)


def _give(folder: int, name: str) -> None:
    # The folder is held open and no link is followed, so its owner cannot have another file given to them.
    owner, found = os.fstat(folder), os.stat(name, dir_fd=folder, follow_symlinks=False)
    has_one_name = stat.S_ISDIR(found.st_mode) or (stat.S_ISREG(found.st_mode) and found.st_nlink == 1)
    is_shared = owner.st_mode & stat.S_ISVTX  # as /tmp is, whoever owns it
    if found.st_uid == 0 and owner.st_uid != 0 and has_one_name and not is_shared:
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)
