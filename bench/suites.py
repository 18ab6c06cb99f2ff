"""What is measured. A suite is a function from the options to its rows and its usual peers."""

import math
import random
from dataclasses import replace

from bench import pipelines, survey
from bench.estimators import rows as estimator_rows
from bench.recipes import COSTS, RECIPES
from bench.reference import SLOPES
from bench.rows import (
    AdamStep,
    Import,
    ManyNetworks,
    Op,
    Prediction,
    SharedCores,
    Startup,
    Training,
)
from bench.workload import Workload

MLP32 = Workload((784, 128, 10), ("relu",), 32, 60_000, "mnist")
WORKLOADS = {
    "softmax": Workload((784, 10), (), 100, 55_000, "mnist", optimizer="sgd", learning_rate=0.01),
    "mlp32": MLP32,
    "mlp128": replace(MLP32, batch=128),
    "wide": Workload((784, 1024, 1024, 10), ("relu",) * 2, 256, 10_240, "mnist"),
    "tabular": Workload((54, 100, 7), ("relu",), 200, 100_000),
    "field": Workload((32, 64, 64, 64, 3), ("tanh",) * 3, 4096, 131_072, loss="mse"),
}
HUGE = Workload((4096, 4096, 4096, 10), ("relu",) * 2, 4096, 32_768, learning_rate=1e-4)

ELEMENTWISE = [name + suffix for name in ("bias_add", *SLOPES) for suffix in ("", "_backward")] + [
    "softmax"
]
CROSS_ENTROPY = ["softmax_cross_entropy", "softmax_cross_entropy_backward"]

# Small steps can be faster on one thread, so that is entered as well.
STRONGEST = ["jax", "jax@1", "torch", "torch@1"]


def training(options):
    rows = [Training(name=name, workload=workload) for name, workload in WORKLOADS.items()]
    if options.device == "cpu":
        return rows, [*STRONGEST, "keras", "sklearn"]
    rows.append(Training(name="huge", workload=HUGE, group="large"))
    rows += [
        Training(name=f"{name} {precision}", workload=workload, precision=precision, group="large")
        for name, workload in (("huge", HUGE), ("wide", WORKLOADS["wide"]))
        for precision in ("tf32", "bf16")
    ]
    return rows, ["jax", "torch", "torch-graph"]


def _matmul(group, m, k, n, layout="NN", **options):
    notes = [layout] * (layout != "NN")
    notes += [key if value is True else value for key, value in options.items()]
    name = " ".join([f"matmul {m}x{k}x{n}", *notes])
    transposed = tuple(letter == "T" for letter in layout)
    return Op(
        name=name, group=group, op="matmul", shape=(m, k, n), transposed=transposed, **options
    )


def _row_ops(group, ops, shapes):
    return [
        Op(name=f"{op} {rows}x{columns}", group=group, op=op, shape=(rows, columns))
        for rows, columns in shapes
        for op in ops
    ]


def kernels(options):
    if options.device != "cpu":
        return _gpu_kernels(), ["torch"]
    rows = [_matmul("large matmul", size, size, size) for size in (512, 1024, 2048)]
    rows += [_matmul("large matmul", 1024, 1024, 1024, layout) for layout in ("NT", "TN", "TT")]
    rows += [
        _matmul("large matmul", size, size, size, layout, dtype="float64")
        for size, layout in ((512, "NN"), (1024, "NN"), (1024, "NT"), (1024, "TN"))
    ]
    small = [
        *[(size, size, size) for size in (16, 64, 128, 256)],
        (32, 784, 128),
        (784, 32, 128, "TN"),
        (256, 1024, 784, "NT"),
        (100, 784, 10),
        (4096, 64, 3),
        (64, 4096, 64, "TN"),
        (1, 784, 128),
        (1, 2048, 2048),
        (2048, 2048, 1),
    ]
    rows += [_matmul("small, skinny and matrix-vector", *shape) for shape in small]
    rows.append(_matmul("call overhead", 1, 3, 2))
    rows += _row_ops("activations and bias", ELEMENTWISE, [(128, 128), (1024, 1024)])
    shapes = [(100, 10), (4096, 10), (256, 1000), (4096, 1000)]
    rows += _row_ops("softmax cross-entropy", CROSS_ENTROPY, shapes)
    return rows, ["numpy", "torch", "jax"]


def _gpu_kernels():
    formats = [{}, {"precision": "tf32"}, {"precision": "bf16"}]
    shapes = [(4096, 4096, 4096), (4096, 4096, 4096, "NT"), (4096, 4096, 4096, "TN"), (1024,) * 3]
    rows = [_matmul("matmul", *shape, **options) for shape in shapes for options in formats]
    rows.append(_matmul("peers given bf16 factors", *shapes[0], precision="bf16", ready=True))
    # Each array is more than twice the size of an H100's second-level cache.
    rows += _row_ops("activations and bias", ELEMENTWISE, [(8192, 4096)])
    return rows + _row_ops("softmax cross-entropy", CROSS_ENTROPY, [(32_768, 1000), (1024, 50_000)])


def random_networks(options):
    rng = random.Random(options.seed)

    def draw(largest):
        """From 1 to `largest`, each factor of ten as likely as the next."""
        return int(math.exp(rng.uniform(0, math.log(largest + 1))))

    rows = []
    for number in range(1, 13):
        widths = tuple(draw(1000) for _ in range(rng.randint(1, 6) + 1))
        workload = Workload(
            widths,
            tuple(rng.choice(list(SLOPES)) for _ in widths[2:]),
            batch=draw(4096),
            rows=0,
            density=rng.choice([1, 1, 0.3, 0.05]) if widths[0] >= 20 else 1,
            loss=rng.choice(["cross_entropy", "mse"]) if widths[-1] > 1 else "mse",
            optimizer=rng.choice(["adam", "adam", "sgd"]),
        )
        # A step costs about as much as 32 rows do, whatever its batch.
        steps = 10**10 // (workload.training_flops * (workload.batch + 32))
        steps = max(4, min(steps, 1000, 100_000 // workload.batch))
        workload = replace(workload, rows=steps * workload.batch + rng.randrange(workload.batch))
        name = f"#{number} {'-'.join(map(str, widths))} batch {workload.batch}"
        if workload.density < 1:
            name += f" {workload.density:.0%} dense"
        # A network with a layer of one or two units may have nothing that it can learn.
        rows.append(Training(name=name, workload=workload, group=f"seed {options.seed}", goal=1.1))
    return rows, STRONGEST


def features(options):
    return RECIPES, STRONGEST


def costs(options):
    return COSTS, ["fastnn-plain"]


def inputs(options):
    return pipelines.ROWS, []


def sparse(options):
    workload = Workload((100_000, 32, 10), ("relu",), 256, 10_240, "csr", density=1e-3)
    return [Training(name="100000-32-10, CSR at 0.1%", workload=workload)], ["sklearn"]


def estimators(options):
    return estimator_rows(WORKLOADS), ["sklearn", "sklearn@1"]


def predict(options):
    one, many = replace(MLP32, rows=1), replace(MLP32, rows=10_000)
    rows = [
        Prediction(name="predict one row", workload=one),
        Prediction(name="predict 10000 rows", workload=many),
        Prediction(name="evaluate 10000 rows", workload=many, api="evaluate"),
    ]
    return rows, ["onnxruntime", "onnxruntime@1", "torch", "torch@1"]


def steps(options):
    apis = ("train_on_batch", "own_loop")
    return [Training(name=api, workload=MLP32, api=api) for api in apis], ["torch", "torch@1"]


def startup(options):
    row = Startup(name="five epochs of mlp32", workload=replace(MLP32, source="pixels"))
    return [row], ["jax", "torch", "keras", "sklearn"]


def imports(options):
    return [Import(name="import")], ["numpy"]


def many(options):
    workload = Workload((8, 64, 64, 1), ("relu",) * 2, 50, 1000, loss="mse")
    return [ManyNetworks(name="200 networks", workload=workload, networks=200)], ["jax", "jax-vmap"]


def threads(options):
    return training(options)[0], ["fastnn@1"]


def subnormals(options):
    early = AdamStep(name="normal moments", later=1)
    return [early, AdamStep(name="decayed moments", later=0, baseline=early.name)], ["torch"]


def shared(options):
    alone = Training(name="alone", workload=replace(MLP32, rows=6400))
    beside = SharedCores(name="beside a twin", workload=alone.workload, baseline=alone.name)
    return [alone, beside], ["jax", "torch", "sklearn"]


def surveyed(options):
    return survey.rows(options.seed), ["numpy", "torch", "jax", "keras", "sklearn", "onnxruntime"]


GPU_SUITES = {"training": training, "kernels": kernels}
SUITES = GPU_SUITES | {
    "random": random_networks,
    "features": features,
    "costs": costs,
    "pipelines": inputs,
    "sparse": sparse,
    "estimators": estimators,
    "predict": predict,
    "steps": steps,
    "startup": startup,
    "import": imports,
    "many": many,
    "threads": threads,
    "subnormals": subnormals,
    "shared": shared,
    "survey": surveyed,
}
