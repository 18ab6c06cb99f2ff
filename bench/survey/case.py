"""A case is the same short program in each library, as `timeit` takes one."""

import math
import os
import tempfile
import textwrap
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bench.rows import Job, Row, Timer, sample

_IMPORTS = {
    "fastnn": "import fastnn as nn; from fastnn import ops; from fastnn.sklearn import *",
    "jax": "import jax, jax.numpy as jnp",
    "keras": "import keras as nn",
    "numpy": "",
    "onnxruntime": "from bench.contenders.onnxruntime import session_of",
    "sklearn": "from sklearn.neural_network import *; from sklearn import preprocessing",
    "torch": "import torch; from torch.nn import functional as F; T = torch.from_numpy",
}


@dataclass(frozen=True)
class Case:
    interface: str
    name: str
    data: Callable  # from a Draw to the variables that every program starts with
    # For each library, code to prepare and then a line to time, in one piece or several. Where a
    # last line starts with "check", the contenders must agree on that, and else on the `result`.
    programs: dict[str, str | tuple[str, ...]]
    tolerance: float = 1e-4


class Draw:
    def __init__(self, seed, name, large):
        self.rng, self.large = np.random.default_rng([seed, zlib.crc32(name.encode())]), large

    def size(self, small, large):
        """Within a factor of 1.5 of one of these, but 1 stays 1."""
        usual = large if self.large else small
        return usual if usual == 1 else round(usual * math.exp(self.rng.uniform(-0.4, 0.4)))

    def normal(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape, dtype)


@dataclass(frozen=True, kw_only=True)
class Surveyed(Row):
    case: str
    large: bool
    seed: int

    @property
    def _case(self):
        from bench.survey import CASES

        return CASES[self.case]

    @property
    def tolerance(self):
        return self._case.tolerance

    def expected(self):
        return None

    def start(self, contender, cleanup):
        cleanup.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")  # short fits do not converge
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        names = {"np": np, "os": os, "path": lambda name: os.path.join(folder, name)}
        names |= self._case.data(Draw(self.seed, self.case, self.large))
        program = self._case.programs[contender.name]
        pieces = [program] if isinstance(program, str) else program
        lines = "\n".join(textwrap.dedent(piece).strip() for piece in pieces).splitlines()
        check = lines.pop().removeprefix("check ") if lines[-1].startswith("check ") else "result"
        exec("\n".join([_IMPORTS[contender.name], *lines[:-1]]), names)
        run = eval(f"lambda: ({lines[-1]})", names)
        names["result"] = run()
        answer = eval(check, names)
        parts = answer if isinstance(answer, tuple | list) else [answer]
        answer = np.concatenate(
            [
                np.ravel(contender.to_numpy(part) if hasattr(part, "detach") else part)
                for part in parts
            ]
        )
        return Job(Timer(run, contender.wait), sample(answer))
