"""Trains a Keras 3 net on Fashion-MNIST, from Debian's dataset-fashion-mnist.

easgd train --ps 2 --workers 2 -- python examples/keras_fashion.py
"""

import fashion
import keras

import easgd
import easgd.keras

role = easgd.role()
keras.utils.set_random_seed(role.seed + role.rank)
images, labels = (each[role.rank :: max(role.workers, 1)] for each in fashion.load("train"))

model = keras.Sequential(
    [
        keras.Input((28, 28)),
        keras.layers.Flatten(),
        keras.layers.Dense(256, activation="relu"),
        keras.layers.BatchNormalization(),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
elastic = easgd.keras.ElasticAveraging(
    communication_period=10,
    # The budget, for all workers together, ends `fit`. So a job that is restarted goes on.
    steps=role.script.get("epochs", 6) * 60_000 // 128,
    batch_size=128,
    evaluate_on=fashion.load("t10k"),
)
model.fit(
    images,
    labels,
    batch_size=128,
    epochs=1000,
    callbacks=[elastic],
    verbose=0,
)
