"""One task of TensorFlow 2's parameter-server training of fashion_mlp, as `TF_CONFIG` assigns.

Usage: tf_job.py SEED LIMIT. The chief prints the seconds to 87%, less those of tracing and scoring.
"""

import json
import math
import sys
import time
from typing import Any

import fashion
import tensorflow as tf

STEPS_A_CALL, CALLS_A_SCORE = 25, 4


def forward(weights: list[Any], x: Any) -> Any:
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = tf.nn.relu(x @ w + b)
    return x @ weights[-2] + weights[-1]


def batches() -> Any:
    images, labels = fashion.load("train")
    pixels = (images.reshape(-1, 784) * 255).round().astype("uint8")
    stored = tf.data.Dataset.from_tensors((pixels, labels)).repeat()

    def draw(all_pixels: Any, all_labels: Any) -> Any:
        chosen = tf.random.uniform([128], 0, len(labels), tf.int32)
        return tf.cast(tf.gather(all_pixels, chosen), tf.float32) / 255, tf.gather(
            all_labels, chosen
        )

    return stored.map(draw).prefetch(2)


def seconds_to_target(resolver: Any, seed: int, limit: float) -> float:
    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    weights = []
    with strategy.scope():
        for shape in ((784, 256), (256, 128), (128, 10)):
            bound = math.sqrt(6 / sum(shape))
            weights.append(
                tf.Variable(tf.random.stateless_uniform(shape, (seed, 0), -bound, bound))
            )
            weights.append(tf.Variable(tf.zeros(shape[1])))
        sums = [tf.Variable(tf.fill(each.shape, 1e-4)) for each in weights]

    def train(data: Any) -> None:
        for _ in tf.range(STEPS_A_CALL):
            x, y = next(data)
            local = [tf.identity(each) for each in weights]  # One read of each, for both passes.
            loss = tf.reduce_mean(
                tf.nn.sparse_softmax_cross_entropy_with_logits(y, forward(local, x))
            )
            for weight, total, gradient in zip(
                weights, sums, tf.gradients(loss, local), strict=True
            ):
                tf.raw_ops.ResourceApplyAdagrad(
                    var=weight.handle, accum=total.handle, lr=0.02, grad=gradient
                )

    data, compiled = iter(coordinator.create_per_worker_dataset(batches)), tf.function(train)
    images, labels = fashion.load("t10k")
    times: list[float] = []
    while sum(times[1:]) < limit:
        start = time.perf_counter()
        for _ in range(CALLS_A_SCORE):
            coordinator.schedule(compiled, (data,))
        coordinator.join()
        times.append(time.perf_counter() - start)
        logits = forward([each.numpy() for each in weights], tf.constant(images.reshape(-1, 784)))
        if (logits.numpy().argmax(1) == labels).mean() >= 0.87:
            return sum(times[1:]) + min(times)
    return math.inf


def main() -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type != "chief":
        tf.distribute.Server(
            resolver.cluster_spec(), resolver.task_type, resolver.task_id, "grpc"
        ).join()
    seconds = seconds_to_target(resolver, int(sys.argv[1]), float(sys.argv[2]))
    print(json.dumps({"seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
