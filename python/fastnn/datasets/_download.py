"""Downloads IDX files from the first mirror that works. Only this module needs pooch."""

from __future__ import annotations

import contextlib
import io
import threading
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pooch
from tqdm import tqdm

from fastnn.datasets import idx

PATIENCE = 5.0
"""Seconds after which a mirror that has not delivered another chunk is given up."""
_CHUNK = 16 << 10
_MAX_BYTES = 64 << 20  # the largest published file has 47 MB unpacked


class _MirrorError(Exception):
    """A failure that another mirror might not have, unlike a full disk."""


def download(checksums: dict[str, str], mirrors: Sequence[str], folder: Path) -> None:
    """Store each named file in `folder`, unpacked so that it loads quickly, or raise `OSError`.

    pooch renames a file into place only once it is whole and has the right SHA-256.
    """
    queue = deque(mirrors)
    for name, checksum in checksums.items():
        failures = []
        for mirror in list(queue):
            try:
                _retrieve(f"{mirror.rstrip('/')}/{name}.gz", checksum, folder / name)
                break
            except _MirrorError as error:
                failures.append(f"{mirror}: {error}")
                queue.rotate(-1)  # the next file does not wait for this mirror again
        else:
            raise OSError("; ".join(failures))


def _retrieve(url: str, checksum: str, path: Path) -> None:
    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel("WARNING")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        pooch.retrieve(
            url, f"sha256:{checksum}", path.name, path.parent, downloader=_fetch_unpacked
        )
    except ValueError:
        raise _MirrorError("wrong checksum") from None
    except OSError as error:
        raise OSError(f"cannot write to {path.parent}: {error.strerror or error}") from error
    finally:
        logger.setLevel(level)


def _fetch_unpacked(url: str, temporary: str, _pooch: object) -> None:
    try:
        content = idx.unpack(_fetch(url))
    except ValueError as error:
        raise _MirrorError(error) from None
    # A new file follows the umask; pooch's is private, which would break a shared folder.
    Path(temporary).unlink()
    Path(temporary).write_bytes(content.data)


class _Body(io.BytesIO):
    def write(self, chunk: Any, /) -> int:
        if self.tell() > _MAX_BYTES:
            raise OSError("the answer is too long")
        return super().write(chunk)


def _fetch(url: str) -> io.BytesIO:
    """The body at `url`.

    A socket's timeout does not cover name look-up or a trickle, and starts again for each of a
    host's addresses. So the transfer runs on a thread that can be abandoned.
    """
    body = _Body()
    errors: list[Exception] = []
    name = url.rpartition("/")[2]
    # pooch tests the bar's truth, for which tqdm needs a total, and then sets the real one.
    bar = tqdm(desc=name, unit="B", unit_scale=True, leave=False, disable=None, total=1)

    def transfer() -> None:
        try:
            with contextlib.ExitStack() as responses:  # pooch leaves a failed one open
                hooks = {"response": lambda response, **_: responses.enter_context(response)}
                fetch = pooch.HTTPDownloader(bar, _CHUNK, timeout=2 * PATIENCE, hooks=hooks)
                fetch(url, body, None)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=transfer, daemon=True)
    with bar, contextlib.closing(body):  # an abandoned transfer ends at its next write
        thread.start()
        received = -1
        while thread.is_alive() and body.tell() > received:
            received = body.tell()
            thread.join(PATIENCE)
        if thread.is_alive():
            raise _MirrorError(f"stalled for {PATIENCE:g} s")
        if errors:
            raise _MirrorError(_root_cause(errors[0])) from errors[0]
        return io.BytesIO(body.getvalue())


def _root_cause(error: BaseException) -> str:
    """For example "Connection refused", which requests wraps in three layers of messages."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error).partition(" for url:")[0]
