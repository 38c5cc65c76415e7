"""Train a small convolutional network with Mish on handwritten digits, then save and reload it.

KERAS_BACKEND=jax python examples/keras_digits.py    (or torch, or tensorflow)
"""

import tempfile
from pathlib import Path

import keras
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nonlin


def main(epochs=15):
    digits = load_digits()
    images = (digits.images[..., None] / 16).astype("float32")
    train, test, train_labels, test_labels = train_test_split(
        images, digits.target, stratify=digits.target, random_state=0
    )

    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1)),
            layers.Conv2D(16, (3, 3), activation=nonlin.mish),
            layers.Conv2D(32, (3, 3), activation=nonlin.mish),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(10, activation=nonlin.softmax),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(train, train_labels, epochs=epochs, verbose=2)

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "digits.keras"))
        loaded = keras.saving.load_model(Path(folder, "digits.keras"))
    _, accuracy = loaded.evaluate(test, test_labels, verbose=0)
    print(
        f"The reloaded model reads {accuracy:.1%} of {len(test)} unseen digits, on {keras.backend.backend()}."
    )
    return accuracy


if __name__ == "__main__":
    main()
