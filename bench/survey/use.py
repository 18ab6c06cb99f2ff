"""A model outside `fit`: predictions, layers, optimizers, files and data."""

import numpy as np

from bench.survey.case import Case
from bench.survey.networks import FASTNN, FORMS, KERAS, TORCH, network

_NO_GRAD = TORCH + "m.requires_grad_(False)\n"


def _predictions():
    for form, change in {**FORMS, "lists": np.ndarray.tolist}.items():
        programs = {
            "fastnn": FASTNN + "m.predict(x)",
            "onnxruntime": "s = session_of(net)\ns.run(None, {'x0': np.asarray(x, 'f')})",
            "torch": _NO_GRAD + "m(T(np.asarray(x, 'f'))).softmax(1)",
        }
        rows = 1, 2000 if form == "lists" else 30_000
        yield Case("model", f"predict, {form}", network(rows, change=change), programs)
    images = FASTNN.replace("nn.Input(net.widths[:1])", "nn.Input(x.shape[1:]), nn.Flatten()")
    programs = {
        "fastnn": images + "m.predict(x)",
        "onnxruntime": "s = session_of(net)\ns.run(None, {'x0': x.reshape(len(x), -1)})",
    }
    yield Case(
        "model", "predict, images", network((1, 30_000), change=lambda x: x[:, None]), programs
    )
    programs = {
        "fastnn": FASTNN + "m.compile('sgd', 'cross_entropy', ['accuracy'])\nm.evaluate(x, y)",
        "torch": _NO_GRAD
        + "(lambda z: (F.cross_entropy(z, T(y)), (z.argmax(1) == T(y)).float().mean()))(m(T(x)))",
    }
    yield Case("model", "evaluate", network((30, 30_000)), programs)
    programs = {
        "fastnn": FASTNN + "m.backward(m.forward(x, logits=True))",
        "torch": TORCH + "x = T(x).requires_grad_()\n"
        "(lambda z: torch.autograd.grad(z, [x, *m.parameters()], z)[0])(m(x))",
    }
    yield Case("model", "forward and backward", network((8, 3000)), programs, 1e-2)


def _layers():
    def data(draw):
        x = draw.normal(draw.size(20, 10_000), draw.size(20, 200))
        ids = draw.rng.integers(1000, size=(len(x), 9))
        return {"x": x, "ids": ids, "table": draw.normal(1000, 24)}

    programs = {
        "LayerNormalization": {
            "fastnn": "layer = nn.LayerNormalization()\nlayer(x)",
            "torch": "x = T(x); w = torch.ones(x.shape[1]); b = w * 0\nF.layer_norm(x, w.shape, w, b, 1e-3)",
        },
        "Embedding": {
            "fastnn": "layer = nn.Embedding(1000, 24); layer(ids); layer.set_weights([table])\nlayer(ids)",
            "torch": "ids, table = T(ids), T(table)\nF.embedding(ids, table)",
            "numpy": "table.take(ids, 0)",
        },
        "Dropout": {
            "fastnn": "layer = nn.Dropout(0.3)\nlayer(x, training=True)\ncheck (result == 0).mean()",
            "torch": "x = T(x)\nF.dropout(x, 0.3)\ncheck (result == 0).float().mean()",
        },
        "Normalization.adapt": {
            "fastnn": "layer = nn.Normalization()\nlayer.adapt(x)\ncheck layer(x)",
            "sklearn": "preprocessing.StandardScaler().fit(x)\ncheck result.transform(x)",
            "numpy": "(x.mean(0, float), x.std(0, float))\ncheck (x - result[0]) / result[1]",
        },
        "to_categorical": {
            "fastnn": "nn.utils.to_categorical(ids[:, 0] % 30, 30)",
            "keras": "nn.utils.to_categorical(ids[:, 0] % 30, 30)",
            "torch": "F.one_hot(T(ids[:, 0] % 30), 30).float()",
        },
    }
    for name, each in programs.items():
        yield Case("layers", name, data, each, 0.4 if name == "Dropout" else 1e-4)


def _optimizers():
    def data(draw):
        shapes = [(draw.size(30, 1000), draw.size(30, 1000)) for _ in range(3)]
        shapes += [shape[1:] for shape in shapes]
        return {name: [draw.normal(*shape) for shape in shapes] for name in ("p", "g")}

    rules = {
        "SGD": ("0.01", "0.01, fused=True"),
        "RMSprop": ("0.01", "0.01, 0.9, foreach=True"),
        "Adam": ("0.01", "0.01, fused=True"),
        "AdamW": ("0.01, weight_decay=0.1", "0.01, weight_decay=0.1, fused=True"),
    }
    for name, (ours, theirs) in rules.items():
        programs = {
            "fastnn": f"o = nn.{name}({ours})\no.step(p, g)\ncheck p",
            "torch": f"p = list(map(T, p)); o = torch.optim.{name}(p, {theirs})\n"
            "for w, d in zip(p, g): w.grad = T(d)\no.step()\ncheck p",
        }
        yield Case("optimizers", f"{name}.step", data, programs)


def _files():
    data = network((1, 1), (20, 1000), (30, 2000))
    kernels = "check [w.sum() for w in {}.get_weights()[::2]]"
    tensors = "check [w.sum() for w in list({}.values())[::2]]"
    file = "file = path('m.model')\n"
    keras = KERAS + "file = path('m.keras')\n"
    # fastnn waits until the file is on the disk, so PyTorch's is flushed too.
    torch_save = "import os\ndef save(): f = open(file, 'wb'); torch.save(m.state_dict(), f); f.flush(); os.fsync(f); f.close()\n"
    programs = {
        "save": {
            "fastnn": FASTNN + file + "m.save(file)\n" + kernels.format("nn.load(file)"),
            "keras": keras + "m.save(file)\n" + kernels.format("m"),
            "torch": TORCH + file + torch_save + "save()\n" + tensors.format("torch.load(file)"),
        },
        "load": {
            "fastnn": FASTNN + file + "m.save(file)\nnn.load(file)\n" + kernels.format("result"),
            "keras": keras
            + "m.save(file)\nnn.models.load_model(file)\n"
            + kernels.format("result"),
            "torch": TORCH
            + file
            + "torch.save(m, file)\ntorch.load(file, weights_only=False)\n"
            + tensors.format("result.state_dict()"),
        },
        "deepcopy": {
            "fastnn": FASTNN + "import copy\ncopy.deepcopy(m)\n" + kernels.format("result"),
            "torch": TORCH
            + "import copy\ncopy.deepcopy(m)\n"
            + tensors.format("result.state_dict()"),
        },
        "pickle and back": {
            "fastnn": FASTNN + "from pickle import *\nloads(dumps(m))\n" + kernels.format("result"),
            "torch": TORCH
            + "from pickle import *\nloads(dumps(m))\n"
            + tensors.format("result.state_dict()"),
        },
        "build": {
            "fastnn": "nn.Sequential([nn.Input(net.widths[0]), *map(nn.Dense, net.widths[1:])])\ncheck result.count_params()",
            "torch": "torch.nn.Sequential(*(torch.nn.Linear(*shape) for shape in net.shapes))\n"
            "check torch.tensor(sum(p.numel() for p in result.parameters()))",
        },
        "export_onnx": {
            "fastnn": FASTNN
            + "import os\nm.export_onnx(path('m.onnx'))\ncheck os.path.getsize(path('m.onnx'))",
            "torch": TORCH
            + "import os\ntorch.onnx.export(m, (T(x),), path('m.onnx'), dynamo=False)\n"
            "check torch.tensor(os.path.getsize(path('m.onnx')))",
        },
    }
    for name, each in programs.items():
        yield Case("files", name, data, each, 0.2 if name == "export_onnx" else 1e-3)


def _data():
    def data(draw):
        x = draw.rng.integers(256, size=(draw.size(500, 30_000), 28, 28), dtype=np.uint8)
        return {"x": x * (x > 200), "y": np.arange(len(x))}

    loader = "from torch.utils.data import *; rows = TensorDataset(T(x), T(y))\n"
    programs = {
        "fastnn": "d = nn.Dataset.from_tensor_slices((x, y)).shuffle(len(y)).batch(50)\nsum(b.sum() for a, b in d)",
        "torch": loader
        + "d = DataLoader(rows, None, sampler=BatchSampler(RandomSampler(rows), 50, False))\n"
        "sum(b.sum() for a, b in d)",
    }
    yield Case("data", "Dataset of arrays", data, programs)
    programs = {
        "fastnn": "d = nn.Dataset.from_tensor_slices((x, y)).map(lambda a, b: (a.T, b)).batch(50)\nsum(b.sum() for a, b in d)",
        "torch": loader
        + "class Turned(Dataset): __len__, __getitem__ = rows.__len__, lambda self, i: (x[i].T, y[i])\n"
        "d = DataLoader(Turned(), 50)\nsum(b.sum() for a, b in d)",
    }
    yield Case("data", "Dataset that maps rows", data, programs)
    write = "import gzip; file = path('images.gz')\nopen(file, 'wb').write(gzip.compress(np.array([2051, *x.shape], '>i4').tobytes() + x.tobytes(), 1))\n"
    programs = {
        "fastnn": write + "nn.datasets.idx.read(file)",
        "numpy": write + "np.frombuffer(gzip.open(file).read(), np.uint8, offset=16)",
    }
    yield Case("data", "an IDX file", data, programs)


CASES = [*_predictions(), *_layers(), *_optimizers(), *_files(), *_data()]
