"""Making, copying and saving a model, and reading data."""

import numpy as np

from bench.survey.case import Case
from bench.survey.networks import FASTNN, KERAS, TORCH, network

_OURS = FASTNN, "import copy, pickle; file = path('m.safetensors')"
_KERAS = KERAS, "file = path('m.keras')"
_TORCH = TORCH, "import copy, pickle; file = path('m.pt')"
_KERNELS = "check [w.sum() for w in {}.get_weights()[::2]]"
_TENSORS = "check [w.sum() for w in list({}.parameters())[::2]]"
_READ = "torch.load(file, weights_only=False)"
_FLUSHED = """
def save(write):  # fastnn too waits until its file is on the disk
    with open(file, "wb") as stream:
        write(stream)
        stream.flush()
        os.fsync(stream)
"""


def _models():
    ours, theirs = _KERNELS.format("result"), _TENSORS.format("result")
    size = "check os.path.getsize(file)"
    programs = {
        "save": {
            "fastnn": (*_OURS, "m.save(file)", _KERNELS.format("nn.load(file)")),
            "keras": (*_KERAS, "m.save(file)", _KERNELS.format("m")),
            "torch": (
                *_TORCH,
                _FLUSHED,
                "save(lambda to: torch.save(m, to))",
                _TENSORS.format(_READ),
            ),
        },
        "load": {
            "fastnn": (*_OURS, "m.save(file)", "nn.load(file)", ours),
            "keras": (*_KERAS, "m.save(file)", "nn.models.load_model(file)", ours),
            "torch": (*_TORCH, "torch.save(m, file)", _READ, theirs),
        },
        **{
            name: {"fastnn": (*_OURS, line, ours), "torch": (*_TORCH, line, theirs)}
            for name, line in [
                ("deepcopy", "copy.deepcopy(m)"),
                ("pickle", "pickle.loads(pickle.dumps(m))"),
            ]
        },
        "build": {
            "fastnn": """
                nn.Sequential([nn.Input(net.widths[0]), *map(nn.Dense, net.widths[1:])])
                check result.count_params()
            """,
            "torch": """
                torch.nn.Sequential(*(torch.nn.Linear(*shape) for shape in net.shapes))
                check sum(p.numel() for p in result.parameters())
            """,
        },
        "export_onnx": {
            "fastnn": (*_OURS, "file = path('m.onnx')", "m.export_onnx(file)", size),
            "torch": (
                *_TORCH,
                _FLUSHED,
                "save(lambda to: torch.onnx.export(m, (T(x),), to, dynamo=False))",
                size,
            ),
        },
    }
    data = network((1, 1), (20, 1000), (30, 2000))
    for name, each in programs.items():
        yield Case("files", name, data, each, 0.2 if name == "export_onnx" else 1e-3)


def _data():
    def data(draw):
        x = draw.rng.integers(256, size=(draw.size(500, 30_000), 28, 28), dtype=np.uint8)
        return {"x": x * (x > 200), "y": np.arange(len(x))}

    rows, read = "rows = nn.Dataset.from_tensor_slices((x, y))", "sum(b.sum() for a, b in batches)"
    loader = """
        from torch.utils.data import *
        rows = TensorDataset(T(x), T(y))
        batches = DataLoader(rows, None, sampler=BatchSampler(RandomSampler(rows), 50, False))
    """
    programs = {
        "fastnn": (rows, "batches = rows.shuffle(len(y)).batch(50)", read),
        "torch": (loader, read),
    }
    yield Case("data", "Dataset of arrays", data, programs)
    loader = """
        class Turned(torch.utils.data.Dataset):
            __len__, __getitem__ = y.__len__, lambda self, i: (x[i].T, y[i])
        batches = torch.utils.data.DataLoader(Turned(), 50)
    """
    programs = {
        "fastnn": (rows, "batches = rows.map(lambda a, b: (a.T, b)).batch(50)", read),
        "torch": (loader, read),
    }
    yield Case("data", "Dataset that maps rows", data, programs)
    write = """
        import gzip
        with gzip.open(file := path("images.gz"), "wb", 1) as stream:
            stream.write(np.array([2051, *x.shape], ">i4").tobytes() + x.tobytes())
    """
    programs = {
        "fastnn": (write, "nn.datasets.idx.read(file)"),
        "numpy": (write, "np.frombuffer(gzip.open(file).read(), np.uint8, offset=16)"),
    }
    yield Case("data", "an IDX file", data, programs)


CASES = [*_models(), *_data()]
