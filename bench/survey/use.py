"""A model outside `fit`: predictions, layers and optimizers."""

import numpy as np

from bench.survey.case import Case
from bench.survey.networks import FASTNN, FASTNN_ON_IMAGES, FORMS, TORCH, network

_FROZEN = TORCH, "m.requires_grad_(False)"


def _predictions():
    for form, change in {**FORMS, "lists": np.ndarray.tolist}.items():
        programs = {
            "fastnn": (FASTNN, "m.predict(x)"),
            "onnxruntime": ("s = session_of(net)", "s.run(None, {'x0': np.asarray(x, 'f')})"),
            "torch": (*_FROZEN, "m(T(np.asarray(x, 'f'))).softmax(1)"),
        }
        rows = 1, 2000 if form == "lists" else 30_000
        yield Case("model", f"predict, {form}", network(rows, change=change), programs)
    programs = {
        "fastnn": (FASTNN_ON_IMAGES, "m.predict(x)"),
        "onnxruntime": ("s = session_of(net)", "s.run(None, {'x0': x.reshape(len(x), -1)})"),
    }
    images = network((1, 30_000), change=lambda x: x[:, None])
    yield Case("model", "predict, images", images, programs)
    scores = "scores = lambda z, y: (F.cross_entropy(z, y), (z.argmax(1) == y).float().mean())"
    programs = {
        "fastnn": (FASTNN, "m.compile('sgd', 'cross_entropy', ['accuracy'])", "m.evaluate(x, y)"),
        "torch": (*_FROZEN, scores, "scores(m(T(x)), T(y))"),
    }
    yield Case("model", "evaluate", network((30, 30_000)), programs)
    back = "back = lambda z: torch.autograd.grad(z, [x, *m.parameters()], z)[0]"
    programs = {
        "fastnn": (FASTNN, "m.backward(m.forward(x, logits=True))"),
        "torch": (TORCH, "x = T(x).requires_grad_()", back, "back(m(x))"),
    }
    yield Case("model", "forward and backward", network((8, 3000)), programs, 1e-2)


def _layers():
    def data(draw):
        x = draw.normal(draw.size(20, 10_000), draw.size(20, 200))
        ids = draw.rng.integers(1000, size=(len(x), 9))
        return {"x": x, "ids": ids, "table": draw.normal(1000, 24)}

    dropped = "check np.mean(np.asarray(result) == 0)"
    programs = {
        "LayerNormalization": {
            "fastnn": ("layer = nn.LayerNormalization()", "layer(x)"),
            "torch": """
                x, w, b = T(x), torch.ones(x.shape[1]), torch.zeros(x.shape[1])
                F.layer_norm(x, w.shape, w, b, 1e-3)
            """,
        },
        "Embedding": {
            "fastnn": """
                layer = nn.Embedding(1000, 24)
                layer(ids)
                layer.set_weights([table])
                layer(ids)
            """,
            "torch": ("ids, table = T(ids), T(table)", "F.embedding(ids, table)"),
            "numpy": "table.take(ids, 0)",
        },
        "Dropout": {
            "fastnn": ("layer = nn.Dropout(0.3)", "layer(x, training=True)", dropped),
            "torch": ("x = T(x)", "F.dropout(x, 0.3)", dropped),
        },
        "Normalization.adapt": {
            "fastnn": ("layer = nn.Normalization()", "layer.adapt(x)", "check layer(x)"),
            "sklearn": ("preprocessing.StandardScaler().fit(x)", "check result.transform(x)"),
            "numpy": ("x.mean(0, float), x.std(0, float)", "check (x - result[0]) / result[1]"),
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
        torch = f"""
            p = list(map(T, p))
            o = torch.optim.{name}(p, {theirs})
            for weight, gradient in zip(p, g):
                weight.grad = T(gradient)
            o.step()
        """
        fastnn = f"o = nn.{name}({ours})", "o.step(p, g)"
        programs = {"fastnn": (*fastnn, "check p"), "torch": (torch, "check p")}
        yield Case("optimizers", f"{name}.step", data, programs)


CASES = [*_predictions(), *_layers(), *_optimizers()]
