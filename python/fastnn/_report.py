"""What a model prints."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeAlias

Progress: TypeAlias = Callable[[int], None]
_NO_BAR = nullcontext(lambda done: None)


def verbosity(verbose: int | str, auto: int) -> int:
    if verbose not in ("auto", 0, 1, 2):
        raise ValueError(f"verbose must be 0, 1, 2 or 'auto', not {verbose!r}")
    return auto if verbose == "auto" else int(verbose)


def format_scores(scores: dict[str, float]) -> str:
    return " - ".join(
        f"{name}: {value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{name}: {value:.4g}"
        for name, value in scores.items()
    )


def progress_bar(title: str, rows: int | None, verbose: int) -> AbstractContextManager[Progress]:
    """Gives a function that takes the number of finished rows, and shows a bar where it can."""
    if verbose != 1 or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return _NO_BAR
    return _shown_bar(title, rows)


@contextmanager
def _shown_bar(title: str, rows: int | None) -> Iterator[Progress]:
    from tqdm import tqdm

    with tqdm(desc=title, total=rows, unit=" rows", unit_scale=True, leave=False) as bar:

        def show(done: int) -> None:
            bar.update(done - bar.n)

        yield show
