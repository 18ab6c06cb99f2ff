"""The CUDA extension module. It has the operations and `Network` of `_cpu`, and these."""

from collections.abc import Sequence
from typing import Any

from fastnn._cpu import Network as Network
from fastnn._cpu import activate as activate
from fastnn._cpu import bias_add as bias_add
from fastnn._cpu import column_sums as column_sums
from fastnn._cpu import loss as loss
from fastnn._cpu import multiply as multiply
from fastnn._cpu import softmax as softmax
from fastnn._cpu import update as update

def versions() -> tuple[int, int]:
    """CUDA's version in the build and in the driver, as 13000 for 13.0. No driver gives 0."""

def copy_all(place: Any, arrays: Sequence[Any], room: Any, back: bool, /) -> None: ...
def card_count() -> int: ...
def describe_card(device: int, /) -> str: ...
