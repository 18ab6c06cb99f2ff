"""Writes a file so that a reader, or a crash, finds either all of the old one or all of the new."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from pathlib import Path
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def write_atomically(path: FilePath, data: bytes) -> None:
    """As with `open`, this follows a symbolic link and keeps an existing file's permissions.

    It makes any missing folders.
    """
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".fastnn-{os.urandom(8).hex()}.tmp"
    try:
        if os.fspath(path).endswith(os.sep):
            raise OSError(errno.EISDIR, "A model is one file, not a folder")
        mode = _mode_to_keep(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        with open(temporary, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
    with contextlib.suppress(OSError):  # the file is in place, and not every folder can be synced
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _mode_to_keep(target: Path) -> int | None:
    """Also refuses what a rename would replace but `open` would not."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL, "Not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return stat.S_IMODE(mode)
