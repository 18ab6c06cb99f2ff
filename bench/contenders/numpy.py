"""NumPy: the reference's formulas, at the row's own precision."""

from functools import partial

from bench import reference
from bench.contenders import Contender


class Numpy(Contender):
    def op(self, row):
        return partial(reference.OPS[row.op], *row.viewed(row.stored()))
