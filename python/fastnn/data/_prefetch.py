"""Reads a stream ahead of its consumer, in a thread."""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Callable
from contextlib import closing
from typing import TypeVar

from fastnn import _claims
from fastnn.data._elements import Element
from fastnn.data._orders import Turn
from fastnn.data._stages import Stage, Step, Stream

_END = object()
_Result = TypeVar("_Result")


def _waiting_for(thread: threading.Thread, wait: Callable[[], _Result]) -> _Result:
    """`wait()`, in a way that lets `thread` find out if it waits for this thread's model."""
    own = threading.get_ident()
    try:
        _claims.awaited[own] = thread.ident or own
        return wait()
    finally:
        _claims.awaited.pop(own, None)


class Prefetch(Step):
    def __init__(self, inner: Stage, buffer_size: int):
        super().__init__(inner)
        self._size = buffer_size

    def read(self, turn: Turn, start: int = 0) -> Stream:
        ready: queue.SimpleQueue[tuple[Element, BaseException | None]] = queue.SimpleQueue()
        room, stopped = threading.Semaphore(self._size - 1), threading.Event()

        def produce(elements: Stream) -> None:
            try:
                with closing(elements):
                    for element in elements:
                        ready.put((element, None))
                        room.acquire()
                        if stopped.is_set():
                            break
            except BaseException as error:
                ready.put((_END, error))
            else:
                ready.put((_END, None))

        # A daemon, or an iterator that is still open would keep the interpreter from exiting.
        thread = threading.Thread(
            target=produce, args=[self.inner.read(turn, start)], name="fastnn-prefetch", daemon=True
        )
        thread.start()
        is_interrupted = False
        try:
            while True:
                element, error = _waiting_for(thread, ready.get)
                if error is not None:
                    raise error
                if element is _END:
                    return
                room.release()
                yield element
        except KeyboardInterrupt:  # the source may be stuck, and Ctrl-C must not wait for it
            is_interrupted = True
            raise
        finally:
            stopped.set()
            room.release()
            # The garbage collector can close this stream on any thread, or at exit.
            if not (is_interrupted or sys.is_finalizing() or thread is threading.current_thread()):
                _waiting_for(thread, thread.join)
