"""Times a step of a shipped model in JAX or TensorFlow 2, and prints it as JSON.

Usage: peer_steps.py jax|tensorflow|xla mlp|cnn REPEATS. Each step is one compiled function, with
the optimizer in it, on batches that are already floats.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import fashion

Step = Callable[[Any, Any], Any]
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "mlp": [(784, 256), (256, 128), (128, 10)],
    "cnn": [(3, 3, 1, 32), (3, 3, 32, 64), (9216, 10)],
}


def in_jax(name: str) -> tuple[Step, Callable[[Any], Any]]:
    import jax
    import jax.numpy as jnp
    import optax

    def logits(weights: Any, x: Any, key: Any) -> Any:
        for w, b in weights[:-1]:
            if name == "cnn":
                x = jax.lax.conv_general_dilated(
                    x, w, (1, 1), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
                )
            x = jax.nn.relu((x if name == "cnn" else x.reshape(len(x), -1) @ w) + b)
        if name == "cnn":
            x = x.reshape(len(x), 12, 2, 12, 2, 64).max((2, 4)).reshape(len(x), -1)
            x = x * jax.random.bernoulli(key, 0.375, x.shape) / 0.375  # Both dropouts in one.
        return x @ weights[-1][0] + weights[-1][1]

    def loss(weights: Any, x: Any, y: Any, key: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(logits(weights, x, key), y).mean()

    optimizer = optax.adam(1e-3) if name == "cnn" else optax.adagrad(0.02, 1e-4)

    def advance(state: Any, x: Any, y: Any) -> Any:
        weights, slots, key = state
        key, now = jax.random.split(key)
        changes, slots = optimizer.update(jax.grad(loss)(weights, x, y, now), slots)
        return optax.apply_updates(weights, changes), slots, key

    key, draw = jax.random.key(0, impl="rbg"), jax.nn.initializers.glorot_uniform()
    first = [(draw(key, shape), jnp.zeros(shape[-1])) for shape in SHAPES[name]]
    state, compiled = (first, optimizer.init(first), key), jax.jit(advance, donate_argnums=0)

    def step(x: Any, y: Any) -> None:
        nonlocal state
        state = jax.block_until_ready(compiled(state, x, y))

    return step, jnp.asarray


def keras_model(name: str) -> tuple[Any, Any]:
    import keras

    layers = keras.layers
    if name == "mlp":
        body = [layers.Flatten(), layers.Dense(256, "relu"), layers.Dense(128, "relu")]
        optimizer = keras.optimizers.Adagrad(0.02, 1e-4)
    else:
        body = [layers.Conv2D(filters, 3, activation="relu") for filters in (32, 64)]
        body += [layers.MaxPool2D(), layers.Flatten(), layers.Dropout(0.625)]
        optimizer = keras.optimizers.Adam()
    model = keras.Sequential([keras.Input((28, 28, 1)), *body, layers.Dense(10)])
    optimizer.build(model.trainable_variables)
    return model, optimizer


def in_tensorflow(name: str, xla: bool) -> tuple[Step, Callable[[Any], Any]]:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model, optimizer = keras_model(name)

    def step(x: Any, y: Any) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
            )
        optimizer.apply(tape.gradient(loss, model.trainable_variables))

    return tf.function(step, jit_compile=xla), tf.constant


def main() -> None:
    os.environ |= {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_ONEDNN_OPTS": "1",
        "KERAS_BACKEND": "tensorflow",
    }
    peer, name, repeats = sys.argv[1], sys.argv[2], int(sys.argv[3])
    step, convert = in_jax(name) if peer == "jax" else in_tensorflow(name, peer == "xla")
    images, labels = fashion.load("train")
    size = 100 if name == "cnn" else 128
    count = repeats // 10 + 1 + repeats
    starts = [index * size % (len(images) - size) for index in range(count)]
    batches = [
        (convert(images[at : at + size, ..., None]), convert(labels[at : at + size]))
        for at in starts
    ]
    times = []
    for batch in batches:
        start = time.perf_counter()
        step(*batch)
        times.append(time.perf_counter() - start)
    print(json.dumps({"median_ms": 1e3 * statistics.median(times[-repeats:])}))


if __name__ == "__main__":
    main()
