"""One task of TensorFlow's parameter-server training of clicks_deepfm, as `TF_CONFIG` assigns.

Usage: with_tensorflow.py SAMPLES BATCH. The chief prints the samples a second, after tracing.
"""

import json
import math
import sys
import time
from itertools import pairwise
from typing import Any

import make_clicks
import numpy as np
import tensorflow as tf

from clicks import rival_data
from clicks.rival_data import BUCKETS, COLUMNS, FIRST_SUM, RATE, UNITS, WIDTH

STEPS_A_CALL = 10


def logits_of(rows: Any, numbers: Any, weights: list[Any]) -> Any:
    factors, wide = tf.split(rows, [WIDTH, 1], 2)
    squares = tf.square(tf.reduce_sum(factors, 1)) - tf.reduce_sum(tf.square(factors), 1)
    x = tf.concat([numbers, tf.reshape(factors, [-1, COLUMNS * WIDTH])], 1)
    for w, b in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = tf.nn.relu(x @ w + b)
    deep = x @ weights[-2] + weights[-1]
    return deep[:, 0] + tf.reduce_sum(squares, 1) / 2 + tf.reduce_sum(wide, (1, 2))


def samples_per_second(resolver: Any, samples: int, batch: int) -> float:
    strategy = tf.distribute.experimental.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    weights = []
    with strategy.scope():
        # One table for all columns, with the wide weight in the same row, makes the fewest calls.
        table = tf.Variable(lambda: tf.random.uniform((BUCKETS.sum(), WIDTH + 1), -0.02, 0.02))
        for shape in pairwise((make_clicks.COUNTS + COLUMNS * WIDTH, *UNITS, 1)):
            bound = math.sqrt(6 / sum(shape))
            weights += [tf.Variable(tf.random.uniform(shape, -bound, bound))]
            weights += [tf.Variable(tf.zeros(shape[1]))]
        table_sums, *sums = (
            tf.Variable(lambda shape=each.shape: tf.fill(shape, FIRST_SUM))
            for each in (table, *weights)
        )

    def batches() -> Any:
        labels, numbers, ids = rival_data.load(samples // 2 // batch * batch, 0)
        ids += np.cumsum(BUCKETS) - BUCKETS
        parts = tuple(each.reshape(-1, batch, *each.shape[1:]) for each in (labels, numbers, ids))
        return tf.data.Dataset.from_tensor_slices(parts).repeat().prefetch(2)

    def train(data: Any) -> None:
        for _ in tf.range(STEPS_A_CALL):
            labels, numbers, ids = next(data)
            distinct, positions = tf.unique(tf.reshape(ids, [-1]))
            fetched = tf.identity(tf.gather(table, distinct))
            local = [tf.identity(each) for each in weights]  # One read of each, for both passes.
            rows = tf.gather(fetched, positions)
            logits = logits_of(tf.reshape(rows, [batch, COLUMNS, WIDTH + 1]), numbers, local)
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
            by_use, *gradients = tf.gradients(loss, [rows, *local])
            summed = tf.math.unsorted_segment_sum(by_use, positions, tf.size(distinct))
            tf.raw_ops.ResourceSparseApplyAdagrad(
                var=table.handle, accum=table_sums.handle, lr=RATE, grad=summed, indices=distinct
            )
            for weight, total, gradient in zip(weights, sums, gradients, strict=True):
                tf.raw_ops.ResourceApplyAdagrad(
                    var=weight.handle, accum=total.handle, lr=RATE, grad=gradient
                )

    data, compiled = iter(coordinator.create_per_worker_dataset(batches)), tf.function(train)
    calls, seconds = samples // batch // STEPS_A_CALL, 0.0
    for count in (4, calls):
        start = time.perf_counter()
        for _ in range(count):
            coordinator.schedule(compiled, (data,))
        coordinator.join()
        seconds = time.perf_counter() - start
    return calls * STEPS_A_CALL * batch / seconds


def main() -> None:
    tf.config.threading.set_intra_op_parallelism_threads(1)
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if resolver.task_type != "chief":
        tf.distribute.Server(
            resolver.cluster_spec(), resolver.task_type, resolver.task_id, "grpc"
        ).join()
    rate = samples_per_second(resolver, int(sys.argv[1]), int(sys.argv[2]))
    print(json.dumps({"samples_per_second": rate}), flush=True)


if __name__ == "__main__":
    main()
