"""Train a 784-128-10 network on MNIST, which is downloaded on first use."""

import fastnn as nn

(x_train, y_train), (x_test, y_test) = nn.datasets.mnist.load_data()  # uint8, 28 by 28 pixels

model = nn.Sequential(
    [nn.Flatten(), nn.Rescaling(1 / 255), nn.Dense(128, "relu"), nn.Dense(10, "softmax")],
    seed=0,
    device="cpu",  # or "cuda"
)
model.compile(optimizer=nn.Adam(1e-3), loss="cross_entropy", metrics=["accuracy"])
model.fit(x_train, y_train, epochs=5, batch_size=32, validation_split=0.1)

loss, accuracy = model.evaluate(x_test, y_test, verbose=0)
print(f"test accuracy: {accuracy:.4f}")
print("predicted:", model.predict(x_test[:10]).argmax(axis=1))
print("labels:   ", y_test[:10])
