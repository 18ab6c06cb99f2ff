"""Seeded property tests, and the awkward arrays that they draw."""

import inspect
import math
import os
import random

import hypothesis
import numpy as np
from hypothesis import strategies as st

from devices import CPU

SEED = os.environ.get("FASTNN_TEST_SEED", "0")
EFFORT = float(os.environ.get("FASTNN_TEST_EXAMPLES", "1"))

LAYOUTS = ("plain", "fortran", "offset", "window", "fortran window", "stepped", "reversed")
HOST_LAYOUTS = (*LAYOUTS, "byte-swapped", "unaligned", "packed record")
NUMBER_TYPES = ("f4", "f8", "f2", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?")
# Around each vector width and tile edge.
_EDGES = (1, 2, 3, 4, 5, 7, 8, 9, 10, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 67, 127, 128, 129)


def layouts(device):
    return HOST_LAYOUTS if device == "cpu" else LAYOUTS


def normal(rng, shape, dtype, scale=1.0):
    return np.asarray(scale * rng.standard_normal(shape), dtype)


class Frame:
    """`array` holds some values in some layout, amid filler that shows a stray read or write."""

    def __init__(self, device, values, layout):
        self._device, shape, dtype = device, values.shape, values.dtype
        outer, self._view = _geometry(shape, layout)
        if layout == "byte-swapped":
            memory = np.empty(outer, dtype.newbyteorder())
        elif layout == "unaligned":
            memory = np.ndarray(outer, dtype, bytearray(values.nbytes + 1), 1)
        elif layout == "packed record":  # strides that are no multiple of the item size
            memory = np.empty(outer, [("value", dtype), ("flag", np.uint8)])["value"]
        else:
            memory = np.empty(outer, dtype)
        memory[...] = np.nan if dtype.kind == "f" else 111
        self._view(memory)[...] = values
        self._memory = memory if device == "cpu" else device.put(memory)
        self.array = self._view(self._memory)

    def read(self):
        """The float values that `array` holds now. The filler must be untouched."""
        memory = self._device.get(self._memory)
        values = self._view(memory).astype(memory.dtype.name, order="C")
        self._view(memory)[...] = np.nan
        assert np.isnan(memory).all(), "something was written outside the array"
        return values


def _geometry(shape, layout):
    """The shape of the memory, and the function that cuts the array out of it."""
    size = math.prod(shape)
    if layout.startswith("fortran"):
        outer, view = _geometry(shape[::-1], layout.removeprefix("fortran").strip())
        return outer, lambda memory: view(memory).T
    if layout == "offset":
        return (size + 40,), lambda memory: memory[1 : 1 + size].reshape(shape)
    outer, cuts = shape, []
    if layout == "window":
        outer, cuts = [n + 3 for n in shape], [slice(1, 1 + n) for n in shape]
    elif layout == "stepped":
        outer, cuts = [2 * n + 1 for n in shape], [slice(1, None, 2) for _ in shape]
    elif layout == "reversed":
        cuts = [slice(None, None, -1) for _ in shape]
    return tuple(outer), lambda memory: memory[(*cuts, ...)]


class Draw:
    """The choices of one example."""

    def __init__(self, draw, device):
        self._draw, self.device = draw, device
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32), label="seed"))

    def pick(self, *options):
        return self._draw(st.sampled_from(options))

    def integer(self, low, high):
        return self._draw(st.integers(low, high))

    def size(self, largest, smallest=0):
        """A length that is often next to a vector's width, and sometimes `smallest`."""
        edges = [n for n in _EDGES if smallest < n <= largest]
        anything = st.integers(max(smallest, 1), largest)
        return self._draw(st.sampled_from([*edges, smallest]) | anything, label="size")

    def batch(self, smallest=0):
        """The sizes of up to two leading axes."""
        return tuple(self.pick(2, 1, 3, 5, 4, smallest) for _ in range(self.pick(0, 0, 1, 2)))

    def normal(self, shape, dtype, scale=1.0):
        return normal(self.rng, shape, dtype, scale)

    def coarse(self, shape, dtype=None, low=-3, high=3):
        """Quarters, or what `dtype` makes of them, so that sums of their products are exact."""
        dtype = np.dtype(dtype or self.pick("f4", "f8", *NUMBER_TYPES))
        low = max(low, 0) if dtype.kind == "u" else low
        return np.asarray(self.rng.integers(4 * low, 4 * high + 1, shape) / 4).astype(dtype)

    def spoil(self, array, values):
        """Overwrites a few entries of a float array, or many, with some of `values`."""
        if array.dtype.kind == "f":
            chosen = self.rng.random(array.shape) < self.pick(0.02, 0.3, 1 / max(1, array.size))
            array[chosen] = self.rng.choice(np.array(values, array.dtype), np.sum(chosen))
        return array

    def place(self, *arrays):
        """Each array on the device, in a layout of its own. Anything else stays as it is."""
        return [
            Frame(self.device, array, self.pick(*layouts(self.device))).array
            if isinstance(array, np.ndarray)
            else array
            for array in arrays
        ]

    def call(self, function, *arguments, **options):
        """Like `Device.call`, but each argument gets a layout of its own."""
        device, placed = self.device, self.place(*arguments)
        return device.each_way(lambda: device.get(function(*placed, **options)))


class PlainDraw(Draw):
    """Choices that follow from one seed. It is far quicker than Hypothesis, but cannot shrink."""

    def __init__(self, seed, device):
        self._random, self.device = random.Random(seed), device
        self.rng = np.random.default_rng(self._random.getrandbits(64))

    def pick(self, *options):
        return self._random.choice(options)

    def integer(self, low, high):
        return self._random.randint(low, high)

    def size(self, largest, smallest=0):
        edges = [n for n in _EDGES if smallest < n <= largest]
        return self.pick(self.pick(*edges, smallest), self.integer(max(smallest, 1), largest))


def extremes(dtype):
    """Finite values at the ends of a float type's range, and of `exp`'s."""
    info = np.finfo(dtype)
    sizes = [info.max, info.tiny, info.smallest_subnormal, np.sqrt(info.max), np.log(info.max), 0]
    return [sign * size for size in sizes for sign in (1.0, -1.0)]


def seeded(usual, emulated=1, campaign=4):
    """Runs `test(draw, device, ...)` on this many examples, which are the same in every run.

    A test that takes no `device` is of the CPU. Its share of campaign.py is `usual * campaign`.
    """

    def decorate(test):
        def run(request, **fixtures):
            device = fixtures.get("device", CPU)
            if plugin := request.config.pluginmanager.get_plugin("campaign"):
                return plugin.run(request.node, lambda draw: test(draw, **fixtures))

            @hypothesis.seed(f"{SEED} {request.node.name}")
            @hypothesis.settings(
                max_examples=math.ceil(EFFORT * device.size(usual, emulated)),
                deadline=None,
                database=None,
                derandomize=False,
                report_multiple_bugs=False,
                suppress_health_check=list(hypothesis.HealthCheck),
            )
            @hypothesis.given(st.data())
            def example(data):
                test(Draw(data.draw, device), **fixtures)

            example()

        signature = inspect.signature(test)
        first, *rest = signature.parameters.values()
        run.__signature__ = signature.replace(parameters=[first.replace(name="request"), *rest])
        run.__name__, run.__doc__, run.__module__ = test.__name__, test.__doc__, test.__module__
        run.share = usual * campaign
        return run

    return decorate
