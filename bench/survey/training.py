"""`fit` on each form of input and with each option, and the estimators."""

from bench.survey.case import Case
from bench.survey.networks import FASTNN, FORMS, KERAS, TORCH, network

_LOSS = "check np.array(result.history['loss'][-1])"
_OURS = FASTNN + "m.compile('adam', 'cross_entropy')\n"
_KERAS = (
    KERAS
    + "m.compile('adam', 'sparse_categorical_crossentropy', jit_compile=True, steps_per_execution=64)\n"
)
_JAX = """
from functools import partial; from bench.contenders import jax as peer; from bench.rows import Training
epoch = jax.jit(partial(peer._epoch, Training(name="", workload=net)), donate_argnums=0)
state, rng, y = [jax.device_put(peer._initial_state(net))], np.random.default_rng(0), y.astype("i")
def fit(x): state[0] = epoch(state[0], x, y, rng.permutation(len(y)).astype("i")); return state
fit(np.asarray(x, "f"))
check peer._loss(Training(name="", workload=net), state[0][1], np.asarray(x, "f"), y)
"""
_ROWS = 600, 40_000


def _fits():
    for form, change in FORMS.items():
        programs = {
            "fastnn": _OURS + "m.fit(x, y, net.batch, verbose=0)\ncheck m.evaluate(x, y)",
            "jax": _JAX,
        }
        yield Case("model", f"fit, {form}", network(_ROWS, change=change), programs, 0.2)
    options = {
        "validation_split": "validation_split=0.2",
        "class_weight": "class_weight=dict.fromkeys(range(net.widths[-1]), 2.0)",
        "EarlyStopping": "callbacks=[nn.callbacks.EarlyStopping('loss', restore_best_weights=True)]",
        "ModelCheckpoint": "callbacks=[nn.callbacks.ModelCheckpoint(path('m.keras'))]",
        "steps_per_epoch": "steps_per_epoch=len(y) // net.batch // 2",
    }
    for name, option in options.items():
        fit = f"m.fit(x, y, net.batch, 2, 0, {option})\n{_LOSS}"
        programs = {"fastnn": _OURS + fit.replace(".keras", ".safetensors"), "keras": _KERAS + fit}
        yield Case("model", f"fit, {name}", network(_ROWS), programs, 0.2)
    programs = {
        "fastnn": _OURS + "m.train_on_batch(x, y)",
        "torch": TORCH + "o = torch.optim.Adam(m.parameters(), fused=True)\n"
        "def step(): loss = F.cross_entropy(m(T(x)), T(y)); o.zero_grad(); loss.backward(); o.step(); return loss\n"
        "step()",
    }
    yield Case("model", "train_on_batch", network((8, 3000)), programs)


def _estimators():
    make = "MLPClassifier(hidden_layer_sizes=net.widths[1:-1], batch_size=net.batch, max_iter={}, random_state=0{})"
    fitted = f"e = {make.format(3, '')}.fit(x, y)\n"
    score = "\ncheck result.score(x, y)"
    regressor = make.format(3, "").replace("Classifier", "Regressor")
    programs = {
        "fit": make.format(3, "") + ".fit(x, y)" + score,
        "fit, text labels": "y = np.array(list('abcdefghijklmnop'))[y]\n"
        + make.format(3, "")
        + ".fit(x, y)"
        + score,
        "fit, early stopping": make.format(3, ", early_stopping=True") + ".fit(x, y)" + score,
        "fit, regression": f"y = x[:, 0]\n{regressor}.fit(x, y)" + score,
        "partial_fit": fitted
        + "a, b = x[: len(x) // 20], y[: len(x) // 20]\ne.partial_fit(a, b)"
        + score,
        "predict_proba": fitted
        + "a = x[: 1 if len(x) < 2000 else None]\ne.predict_proba(a)\ncheck result.sum()",
        "score": fitted + "e.score(x, y)",
    }
    for name, program in programs.items():
        data = network((600, 10_000), change=FORMS["float64"])
        yield Case("estimator", name, data, dict.fromkeys(("fastnn", "sklearn"), program), 0.2)


CASES = [*_fits(), *_estimators()]
