"""More than 98.3% on MNIST's test set from one hidden layer, in seconds.

The settings were chosen with --validate, which never touches the test set. Tune with it too.
"""

import argparse
import math
import time

import fastnn as nn

EPOCHS, BATCH_SIZE = 30, 128

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--validate", action="store_true", help="score on 10,000 held-out images")
options = parser.parse_args()

(x, y), held_out = nn.datasets.mnist.load_data()
if options.validate:
    x, y, held_out = x[:50_000], y[:50_000], (x[50_000:], y[50_000:])

model = nn.Sequential(
    [
        nn.Flatten(),
        nn.Rescaling(1 / 255),
        nn.Dropout(0.3),  # on the pixels, so that no image looks the same twice
        nn.Dense(512, "relu"),
        nn.Dense(10, "softmax"),
    ],
    seed=options.seed,
)

# The rate climbs for one epoch, then falls to zero.
steps = math.ceil(len(x) / BATCH_SIZE)
rate = nn.optimizers.schedules.CosineDecay(
    0.0, (EPOCHS - 1) * steps, warmup_target=5e-3, warmup_steps=steps
)
model.compile(nn.AdamW(rate, weight_decay=0.1), "cross_entropy", metrics=["accuracy"])

start = time.perf_counter()
model.fit(x, y, batch_size=BATCH_SIZE, epochs=EPOCHS)
print(f"seconds of training: {time.perf_counter() - start:.1f}")

name = "validation" if options.validate else "test"
print(f"{name} accuracy: {model.evaluate(*held_out).accuracy:.4f}")
