"""One seeded network, in each library."""

import numpy as np

from bench.workload import Workload

_SEQUENTIAL = """
dense = map(nn.layers.Dense, net.widths[1:], ["relu", "relu", "softmax"])
m = nn.Sequential([{}, *dense])
m.set_weights(net.weights())
"""
FASTNN = KERAS = _SEQUENTIAL.format("nn.Input(net.widths[:1])")
FASTNN_ON_IMAGES = _SEQUENTIAL.format("nn.Input(x.shape[1:]), nn.Flatten()")
TORCH = """
a, b, c = linears = [torch.nn.Linear(*shape) for shape in net.shapes]
for layer, kernel in zip(linears, net.weights()[::2]):
    layer.weight.data[:], layer.bias.data[:] = T(kernel).T, 0
m = torch.nn.Sequential(a, torch.nn.ReLU(), b, torch.nn.ReLU(), c)
"""


def network(rows, inputs=(20, 200), hidden=(30, 200), change=lambda x: x):
    """A case's data: the workload `net`, its features `x` in some form, and its labels `y`."""

    def data(draw):
        widths = draw.size(*inputs), draw.size(*hidden), draw.size(*hidden), draw.size(4, 10)
        net = Workload(widths, ("relu", "relu"), draw.size(30, 100), draw.size(*rows))
        x, y = net.data()
        return {"net": net, "x": change(x), "y": y}

    return data


def _frame(x):
    import pandas

    return pandas.DataFrame(x.astype(np.float64), columns=[f"x{i}" for i in range(x.shape[1])])


FORMS = {
    "float32": lambda x: x,
    "float64": np.float64,
    "float16": np.float16,
    "int64": lambda x: x.round().astype(np.int64),
    "bool": lambda x: x > 0,
    "column-major": np.asfortranarray,
    "DataFrame": _frame,
}
