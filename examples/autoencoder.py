"""An autoencoder squeezes 64 pixels through a code of two numbers, and draws them again."""

import matplotlib.pyplot as plt
import numpy as np

import fastnn as nn

(x, _), (x_test, y_test) = nn.datasets.digits.load_data()
x, x_test = x / 16, x_test / 16

encoder = nn.Sequential([nn.Flatten(), nn.Dense(64, "tanh"), nn.Dense(2)])
decoder = nn.Sequential([nn.Dense(64, "tanh"), nn.Dense(64, "sigmoid"), nn.Reshape((8, 8))])
model = nn.Sequential([encoder, decoder], seed=0)
model.compile(nn.Adam(0.01), "mse")
model.fit(x, x, epochs=100, verbose=0)  # the target is the input: it sees no labels

# The halves share their layers with the whole, so they are trained too.
code = encoder.predict(x_test)
redrawn = decoder.predict(code)
print(f"error of the average image: {np.mean((x.mean(axis=0) - x_test) ** 2):.4f}")
print(f"error of the autoencoder: {np.mean((redrawn - x_test) ** 2):.4f}")

figure, (plane, images) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
points = plane.scatter(*code.T, c=y_test, cmap="tab10", s=12)
plane.legend(*points.legend_elements(), title="digit", loc="upper left", bbox_to_anchor=(1, 1))
plane.set_title("The codes of the test images")
rows = [[np.pad(image, 1) for image in row[:6]] for row in (x_test, redrawn)]
images.imshow(np.block(rows), cmap="gray_r")
images.set_title("Test images, above what their codes give")
images.set_axis_off()
figure.savefig("autoencoder.png")
plt.close(figure)
