"""`fit` on each form of input and with each option, and the estimators."""

from bench.survey.case import Case
from bench.survey.networks import FASTNN, FORMS, KERAS, TORCH, network

_OURS = FASTNN, "m.compile('adam', 'cross_entropy')"
_KERAS = KERAS, "m.compile('adam', 'sparse_categorical_crossentropy', jit_compile=True, **many)"
_JAX = """
from functools import partial
from bench.contenders import jax as peer
from bench.rows import Training

row, rng, y = Training(name="", workload=net), np.random.default_rng(0), y.astype("i")
epoch = jax.jit(partial(peer._epoch, row), donate_argnums=0)
state = [jax.device_put(peer._initial_state(net))]

def fit(x):
    state[0] = epoch(state[0], x, y, rng.permutation(len(y)).astype("i"))
    return state

fit(np.asarray(x, "f"))
check peer._loss(row, state[0][1], np.asarray(x, "f"), y)
"""
_TORCH_STEP = """
optimizer = torch.optim.Adam(m.parameters(), fused=True)

def step():
    loss = F.cross_entropy(m(T(x)), T(y))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss

step()
"""
_ROWS = 600, 40_000


def _fits():
    ours = *_OURS, "m.fit(x, y, net.batch, verbose=0)", "check m.evaluate(x, y)"
    for form, change in FORMS.items():
        data = network(_ROWS, change=change)
        yield Case("model", f"fit, {form}", data, {"fastnn": ours, "jax": _JAX}, 0.2)
    options = {
        "validation_split": "validation_split=0.2",
        "class_weight": "class_weight=dict.fromkeys(range(net.widths[-1]), 2.0)",
        "EarlyStopping": "[nn.callbacks.EarlyStopping('loss', restore_best_weights=True)]",
        "ModelCheckpoint": "[nn.callbacks.ModelCheckpoint(path(file))]",
        "steps_per_epoch": "steps_per_epoch=len(y) // net.batch // 2",
    }
    for name, option in options.items():
        fit = f"m.fit(x, y, net.batch, 2, 0, {option})", "check result.history['loss'][-1]"
        programs = {
            "fastnn": ("file = 'm.safetensors'", *_OURS, *fit),
            "keras": ("file, many = 'm.keras', {'steps_per_execution': 64}", *_KERAS, *fit),
        }
        yield Case("model", f"fit, {name}", network(_ROWS), programs, 0.2)
    programs = {"fastnn": (*_OURS, "m.train_on_batch(x, y)"), "torch": (TORCH, _TORCH_STEP)}
    yield Case("model", "train_on_batch", network((8, 3000)), programs)


def _estimators():
    options = "o = dict(hidden_layer_sizes=net.widths[1:-1], batch_size=net.batch, max_iter=3)"
    fit, score = "MLPClassifier(**o, random_state=0).fit(x, y)", "check result.score(x, y)"
    programs = {
        "fit": (fit, score),
        "fit, text labels": ("y = np.array(list('abcdefghijklmnop'))[y]", fit, score),
        "fit, early stopping": ("o['early_stopping'] = True", fit, score),
        "fit, regression": ("y = x[:, 0]", fit.replace("Classifier", "Regressor"), score),
        "partial_fit": (f"e, n = {fit}, len(x) // 20", "e.partial_fit(x[:n], y[:n])", score),
        "predict_proba": (
            f"e, rows = {fit}, x[: 1 if len(x) < 2000 else None]",
            "e.predict_proba(rows)",
            "check e.score(x, y)",
        ),
        "score": (f"e = {fit}", "e.score(x, y)"),
    }
    data = network((600, 10_000), change=FORMS["float64"])
    for name, program in programs.items():
        both = dict.fromkeys(("fastnn", "sklearn"), (options, *program))
        yield Case("estimator", name, data, both, 0.2)


CASES = [*_fits(), *_estimators()]
