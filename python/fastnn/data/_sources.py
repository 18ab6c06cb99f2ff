"""Elements that the user hands over, or that a generator makes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack

from fastnn.data._elements import (
    Element,
    as_leaf,
    conform,
    each,
    outline,
    own_leaf,
)
from fastnn.data._orders import Turn
from fastnn.data._stages import Stage, Stream


class Constant(Stage):
    length = 1

    def __init__(self, element: Element):
        self._element = each(as_leaf, element)

    def read(self, turn: Turn, start: int = 0) -> Stream:
        if not start:
            yield each(own_leaf, self._element)


class Generated(Stage):
    def __init__(self, function: Callable[[], Iterable[Element]], signature: Element | None):
        self._function, self._signature = function, signature
        self._latest: object = None
        self._has_yielded = False

    def read(self, turn: Turn, start: int = 0) -> Stream:
        elements, is_empty = iter(self._function()), True
        if elements is self._latest:
            raise _used_up("returned an iterator that has been read before")
        self._latest = elements
        with ExitStack() as cleanup:
            if isinstance(elements, Generator):
                cleanup.callback(elements.close)
            for index, element in enumerate(elements):
                is_empty, self._has_yielded = False, True
                if index >= start:
                    yield self._copy(element)
        if is_empty and self._has_yielded:
            raise _used_up("gave elements before, but none this time")

    def _copy(self, element: Element) -> Element:
        """A generator may fill the same array again, while a batch or a buffer still holds it."""
        if self._signature is None:
            return each(own_leaf, element)
        try:
            return each(conform, self._signature, element)
        except (ValueError, TypeError, KeyError, IndexError):
            if outline(element) == outline(self._signature):
                raise
            raise ValueError(
                f"the generator gave an element like {outline(element)}, but its signature is "
                f"like {outline(self._signature)}"
            ) from None

    def spec(self) -> Element:
        return super().spec() if self._signature is None else self._signature


def _used_up(what: str) -> ValueError:
    return ValueError(
        f"the function given to from_generator {what}. It is called for each pass, such as an "
        "epoch, and must start from the beginning every time"
    )
