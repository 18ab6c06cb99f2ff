"""Networks that are described to a native module directly, with the same weights on any device."""

import numpy as np

from devices import Device
from fastnn import _cpu, _gpu

NO_PENALTY = (0, 0)
# Rule, learning rate, beta1, beta2, epsilon, weight decay, steps taken.
SGD = "sgd", 0.05, 0, 0, 0, 0, 0


def dense(units, *, bias=True, positions=1, frozen=False, penalty=NO_PENALTY):
    return "dense", units, bias, positions, frozen, penalty


class Native:
    """Each of `layers` is the name of an `add_` method of Network, then its arguments."""

    def __init__(self, device, dtype, inputs, layers, precision="full"):
        self.device, self.dtype = Device(device), np.dtype(dtype)
        gpu = _gpu.get_gpu(0) if device == "cuda" else None
        self._place = gpu.place() if gpu else None
        self._network = (gpu.native if gpu else _cpu).Network(inputs, self.dtype.name, precision)
        shapes = [shape for layer in layers for shape in self._add(*layer)]
        rng = np.random.default_rng(1)
        self.parameters = [self._put(rng.uniform(-1, 1, s) / np.sqrt(s[0])) for s in shapes]
        self.slots = [[self._put(np.zeros(s)) for s in shapes] for _ in range(2)]

    @property
    def outputs(self):
        return self._network.widths()[-1]

    def _put(self, array):
        if array is None:
            return None
        return self.device.put(array.astype(self.dtype) if array.dtype.kind == "f" else array)

    def _add(self, kind, *arguments):
        """Returns the shapes of the layer's parameters."""
        inputs = self.outputs
        if kind == "embedding":
            return self._add_embedding(*arguments)
        getattr(self._network, f"add_{kind}")(*map(self.device.put, arguments))
        if kind == "dense":
            units, bias, positions = arguments[:3]
            return [(inputs // positions, units)] + [(units,)] * bias
        return [(inputs // arguments[0],)] * 2 if kind == "layer_normalization" else []

    def _add_embedding(self, vocabulary, units, is_id, frozen=False, penalty=NO_PENALTY):
        widths = np.where(is_id, units, 1)
        table = self._put(np.array([np.cumsum(widths) - widths, is_id], np.int64))
        self._network.add_embedding(vocabulary, units, int(sum(is_id)), table, frozen, penalty)
        return [(vocabulary, units)]

    def weights(self):
        return self.device.get(self.parameters)

    def state(self):
        return self.device.get([*self.parameters, *self.slots[0], *self.slots[1]])

    def forward(self, x, noise=0):
        """The status, and the values on the device."""
        values = [self._put(np.full((len(x), width), np.nan)) for width in self._network.widths()]
        outcome = self._network.forward(self._place, self.parameters, self._put(x), values, noise)
        return outcome[0], values

    def both_ways(self, x, gradient, noise=0):
        """The output, the gradient at x, and the parameters' gradients: NaN where unwritten."""
        status, values = self.forward(x, noise)
        assert status == "ok"
        *gradients, at_x = (self._put(np.full(a.shape, np.nan)) for a in (*self.parameters, x))
        self._network.backward(
            self._place, self.parameters, values, self._put(gradient), gradients, at_x, noise
        )
        return *self.device.get([values[-1], at_x]), self.device.get(gradients)

    def evaluate(self, x, y, objective, weights=None):
        rows = *map(self._put, (x, y, weights)), None
        return self._network.evaluate(self._place, self.parameters, rows, objective)

    def train(self, x, y, objective, batch, step=SGD, *, weights=None, seed=None, **options):
        """`options`: a `schedule`, a `clip_norm`, and an `own_loss` of NumPy rows and outputs."""
        rows = *map(self._put, (x, y, weights)), None
        schedule, function = self.device.put(options.get("schedule")), options.get("own_loss")
        training = seed, 12345, batch, step, schedule, options.get("clip_norm", 0), self.slots
        own_loss = function and self._own_loss(function, batch)
        return self._network.train(
            self._place, self.parameters, rows, objective, *training, own_loss, None, 1
        )

    def _own_loss(self, function, batch):
        numbers = self._put(np.zeros(batch, np.int64))
        outputs, gradient = (self._put(np.zeros((batch, self.outputs))) for _ in range(2))

        def call(rows):
            loss, at_outputs = function(*self.device.get([numbers[:rows], outputs[:rows]]))
            gradient[:rows] = self._put(at_outputs)
            outputs[:] = np.nan  # a function may use it as scratch space
            return loss

        return call, numbers, outputs, gradient
