"""The classic first model for MNIST: one softmax layer, zero weights, plain SGD, one-hot labels."""

import fastnn as nn

(images, labels), (x_test, y_test) = nn.datasets.mnist.load_data()
one_hot = nn.utils.to_categorical(labels, 10)
x_validation, y_validation = images[:5000], one_hot[:5000]
x_train, y_train = images[5000:], one_hot[5000:]

model = nn.Sequential(
    [nn.Flatten(), nn.Rescaling(1 / 255), nn.Dense(10, "softmax", kernel_initializer="zeros")],
    seed=0,
)
model.compile(optimizer=nn.SGD(0.01), loss="cross_entropy", metrics=["accuracy"])
history = model.fit(
    x_train, y_train, epochs=50, batch_size=100, validation_data=(x_validation, y_validation)
)

costs = history.history["loss"]
loss, accuracy = model.evaluate(x_test, nn.utils.to_categorical(y_test, 10), verbose=0)
print(f"cost in epoch 1: {costs[0]:.4f}")
print(f"cost in epoch 50: {costs[-1]:.4f}")
print(f"test accuracy: {accuracy:.4f}")
