"""Keeps threads that use one model, layer or optimizer out of each other's way.

A call claims the things it works on. Claims of two threads conflict only if they have a part in
common, which is worked out only when they meet. A thread never waits for its own claims.
"""

from __future__ import annotations

import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

_Method = TypeVar("_Method", bound=Callable[..., Any])
_Item = TypeVar("_Item")

READ = 1
"""Nobody else writes meanwhile."""
WRITE = 2
"""Nobody else reads or writes meanwhile."""
TURN = 4
"""Nobody else has a turn. A fit holds this throughout, and WRITE only while it takes steps."""
CHANGE = TURN | WRITE

_EXCLUDED_BY = {READ: WRITE, WRITE: READ | WRITE, TURN: TURN}
_POLL_SECONDS = 0.05
# New readers queue behind a writer, but not for ever: a reader that it waits for may need them.
_PATIENCE_SECONDS = 0.5

writing: set[Claim] = set()
"""The claims that write, or are about to."""
latest_write = object()
"""Replaced as each joins `writing`. A read that no write overlapped needs no claim."""

awaited: dict[int, int] = {}
"""For each thread that is waiting for a pipeline's thread, that thread."""

_active: dict[Claim, None] = {}
_waiting: list[Claim] = []
_watches: set[weakref.ref[Watch]] = set()
_mutex = threading.RLock()


class Claim:
    """On `things` and their `_parts()`, or with None on everything.

    To spare the mutex, a claim first announces what it has, and then looks for others.
    """

    has = wants = 0
    undo: Callable[[], None] | None = None
    """Puts back what is half written, for a forked child in which this thread does not exist."""

    def __init__(self, things: tuple[object, ...] | None):
        self.things, self.thread = things, threading.get_ident()

    def take(self, rights: int) -> None:
        """Waits until this claim has `rights` too."""
        global latest_write
        before = self.has
        if rights & WRITE:
            writing.add(self)
            latest_write = object()
            if _watches:
                for watch in filter(None, [reference() for reference in list(_watches)]):
                    watch.notice(self)
        self.has = before | rights
        if len(_active) == 1 or (rights == READ and not writing):
            return
        if rights == CHANGE:
            writing.discard(self)
            self._wait(before, TURN)
            self.take(WRITE)
        else:
            self._wait(before, rights)

    def admit_readers(self) -> None:
        """Gives up WRITE."""
        self.has &= ~WRITE
        writing.discard(self)
        if _waiting:
            _admit(all_readers=True)

    def sharing_between(self, items: Iterable[_Item]) -> Iterator[_Item]:
        """`items`, each of which is made without WRITE, and used with it."""
        self.admit_readers()
        for item in items:
            self.take(WRITE)
            yield item
            self.admit_readers()
        self.take(WRITE)

    def _wait(self, before: int, wanted: int) -> None:
        self._gate, self._since = threading.Lock(), time.monotonic()
        self._gate.acquire()
        try:
            with _mutex:
                self.has, self.wants = before, wanted
                _waiting.append(self)
                _admit()
            while self.wants and not self._gate.acquire(timeout=_POLL_SECONDS):
                with _mutex:
                    _admit()
                    if self._waits_for(self.thread, set()):
                        self.wants = 0
                        raise RuntimeError(
                            "this call needs a model that another thread is using, while that "
                            "thread waits for this one. Where a pipeline changes the model or "
                            "calls its forward, leave out prefetch"
                        )
        finally:
            self.wants = 0
            _waiting.remove(self)

    def _obstacles(self) -> list[Claim]:
        excluded = _EXCLUDED_BY.get(self.wants, 0)
        return [other for other in list(_active) if other.has & excluded and self._meets(other)]

    def _gives_way(self) -> bool:
        """Whether this reader lets a writer go first, which overlapping readers would starve."""
        return (
            time.monotonic() < self._since + _PATIENCE_SECONDS
            and any(other.wants == WRITE and self._meets(other) for other in list(_waiting))
            and not any(other.has and other.thread == self.thread for other in list(_active))
        )

    def _meets(self, other: Claim) -> bool:
        if other.thread == self.thread:
            return False
        if self.things is None or other.things is None:
            return other.undo is None
        return not _identities(self.things).isdisjoint(_identities(other.things))

    def _waits_for(self, thread: int, seen: set[int]) -> bool:
        threads = {other.thread for other in self._obstacles()}
        while more := {awaited.get(each, each) for each in threads} - threads:
            threads |= more
        threads -= seen
        seen |= threads
        return thread in threads or any(
            other.thread in threads and other._waits_for(thread, seen) for other in list(_waiting)
        )


class Watch:
    """Notes whether another thread writes to `things` while this object lives."""

    def __init__(self, things: tuple[object, ...]):
        self._claim, self.has_seen = Claim(things), False
        _watches.add(weakref.ref(self, _watches.discard))
        for claim in list(writing):  # one that waits has announced itself already
            self.notice(claim)

    def notice(self, writer: Claim) -> None:
        if not self.has_seen and self._claim._meets(writer):  # any number of threads may be here
            self.has_seen = True


def _identities(things: tuple[Any, ...]) -> set[int]:
    parts = [part for thing in things if hasattr(thing, "_parts") for part in thing._parts()]
    return {*map(id, things), *map(id, parts)}


def _admit(all_readers: bool = False) -> None:
    """Grants what can be granted, in the order of asking. After a write, readers come first."""
    with _mutex:
        for claim in sorted(_waiting, key=lambda claim: all_readers and claim.wants != READ):
            if not claim.wants or claim._obstacles():
                continue
            if claim.wants != READ or all_readers or not claim._gives_way():
                claim.has, claim.wants = claim.has | claim.wants, 0
                claim._gate.release()


def holding(
    rights: int,
    things: tuple[object, ...],
    work: Callable[..., _Item],
    /,
    *given: Any,
    **named: Any,
) -> _Item:
    """`work(*given, **named)` under a claim. Unlike with `with`, Ctrl-C cannot skip the release."""
    claim = Claim(things)
    _active[claim] = None
    try:
        claim.take(rights)
        return work(*given, **named)
    finally:
        del _active[claim]
        writing.discard(claim)
        if _waiting:
            _admit(all_readers=bool(claim.has & WRITE))


def claims(rights: int) -> Callable[[_Method], _Method]:
    """Makes a method claim its object. That puts two frames between it and its caller."""

    def decorate(method: _Method) -> _Method:
        @functools.wraps(method)
        def call(self: object, *arguments: Any, **options: Any) -> Any:
            return holding(rights, (self,), method, self, *arguments, **options)

        return cast(_Method, call)

    return decorate


reads, changes = claims(READ), claims(CHANGE)


def innermost() -> Claim:
    """This thread's latest claim."""
    thread = threading.get_ident()
    return [claim for claim in list(_active) if claim.thread == thread][-1]


def _before_fork() -> None:
    """Waits for the writes that the child could not undo."""
    claim = Claim(None)
    _active[claim] = None
    claim.take(READ)


def _after_fork_in_parent() -> None:
    del _active[innermost()]
    _admit()


def _after_fork_in_child() -> None:
    global _mutex
    _mutex = threading.RLock()
    _waiting.clear()
    awaited.clear()
    del _active[innermost()]
    for claim in [claim for claim in _active if claim.thread != threading.get_ident()]:
        del _active[claim]
        writing.discard(claim)
        if claim.undo is not None:
            claim.undo()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
