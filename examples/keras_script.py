"""A first Keras script for MNIST. Under Keras, its import reads `import keras`."""

import fastnn as keras

(x_train, y_train), (x_test, y_test) = keras.datasets.mnist.load_data()
x_train = x_train / 255.0
x_test = x_test / 255.0

model = keras.models.Sequential(
    [
        keras.Input(shape=(28, 28)),
        keras.layers.Flatten(),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(10),
    ]
)
model.summary()

cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
untrained = cross_entropy(y_train[:100], model(x_train[:100]))
print(f"loss before training: {float(untrained):.4f}")

model.compile(optimizer="adam", loss=cross_entropy, metrics=["accuracy"])
model.fit(x_train, y_train, epochs=5, verbose=2)
test_loss, test_accuracy = model.evaluate(x_test, y_test, verbose=2)
print(f"test accuracy: {test_accuracy:.4f}")

with_softmax = keras.Sequential([model, keras.layers.Softmax()])
probabilities = with_softmax.predict(x_test, verbose=0)
print("first digits:", probabilities[:5].argmax(axis=1))
