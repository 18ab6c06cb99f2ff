"""An epoch of mlp128 from each kind of input pipeline. Only fastnn takes part."""

import tempfile
from dataclasses import dataclass
from functools import partial

import numpy as np

from bench.rows import CheckError, Job, Row, Timer
from bench.workload import Workload, scaled

_NETWORK = Workload((784, 128, 10), ("relu",), 128, 60_000, "pixels")
# The arguments of `fit`. `rows` holds float32 features, and `pixels` uint8 ones.
_INPUTS = {
    "arrays": "x, y, 128",
    "shuffle, batch": "rows.shuffle(60000).batch(128),",
    "shuffle, batch, prefetch": "rows.shuffle(100).batch(128).prefetch(2),",
    "batch, shuffle": "rows.batch(128).shuffle(100),",
    "float32 memory map": "mapped(x), y, 128",
    "float16 memory map": "mapped(x.astype('f2')), y, 128",
    "map of batches": "pixels.shuffle(60000).batch(128).map(scale),",
    "map of batches, prefetch": "pixels.shuffle(60000).batch(128).map(scale).prefetch(2),",
    "map of rows": "pixels.map(scale).shuffle(60000).batch(128),",
    "generator of batches": "generated(lambda: ((x[i:][:128], y[i:][:128]) for i in starts)),",
    "generator of rows": "generated(lambda: zip(x, y)).shuffle(10000).batch(128),",
}


@dataclass(frozen=True, kw_only=True)
class Pipeline(Row):
    workload: Workload = _NETWORK

    def expected(self):
        return None

    def start(self, contender, cleanup):
        import fastnn as nn

        def mapped(array):
            file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            array.tofile(file)
            return np.memmap(file, array.dtype, "r", shape=array.shape)

        pixels, y = self.workload.data()
        x, slices = scaled(pixels), nn.Dataset.from_tensor_slices
        names = {"x": x, "y": y, "rows": slices((x, y)), "pixels": slices((pixels, y))}
        names |= {"mapped": mapped, "generated": nn.Dataset.from_generator}
        names |= {"scale": lambda a, b: (scaled(a), b), "starts": range(0, len(y), 128)}
        model = nn.Sequential([nn.Dense(128, "relu"), nn.Dense(10)], seed=0)
        model.compile("adam", "cross_entropy")
        run = partial(model.fit, *eval(_INPUTS[self.name], names), verbose=0)
        run()
        if (accuracy := (model.predict(x).argmax(axis=1) == y).mean()) < 0.9:
            raise CheckError(f"an epoch gave an accuracy of only {accuracy:.3f}")
        return Job(Timer(run), np.array([accuracy]))


ROWS = [Pipeline(name=name, baseline="arrays" * (name != "arrays")) for name in _INPUTS]
