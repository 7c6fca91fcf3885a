"""Times TensorFlow 1.14's elastic exchange: a step with one, less a step without.

Usage: tf1_exchange.py MIB. It runs under Python 3.7, and only where loopback is the one interface.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import time
import warnings

warnings.simplefilter("ignore")
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
import tensorflow as tf  # noqa: E402

CLUSTER = {"ps": ["127.0.0.1:2222"], "worker": ["127.0.0.1:2223"]}
WORKER = "/job:worker/task:0"
TENSORS = 16  # So that its transfers overlap.


def exchange_ms(mib: int) -> float:
    server = tf.train.Server(CLUSTER, "worker")
    getter = tf.contrib.opt.ElasticAverageCustomGetter(WORKER)
    with tf.device(tf.train.replica_device_setter(cluster=CLUSTER, worker_device=WORKER)):
        step = tf.train.get_or_create_global_step()
        with tf.variable_scope("", custom_getter=getter, initializer=tf.ones_initializer()):
            weights = [tf.get_variable(f"w{i}", [(mib << 18) // TENSORS]) for i in range(TENSORS)]
    with tf.device(WORKER):
        inner = tf.train.GradientDescentOptimizer(0.01)
        optimizer = tf.contrib.opt.ElasticAverageOptimizer(inner, 1, getter, 2, 0.3, 0.0)
        train = optimizer.apply_gradients([(tf.identity(each), each) for each in weights], step)
    session = tf.Session(server.target)
    session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    session.run(optimizer.get_init_op(0))
    times = []
    for _ in range(18):
        start = time.perf_counter()
        session.run(train)
        times.append(1e3 * (time.perf_counter() - start))
    return abs(statistics.median(times[4::2]) - statistics.median(times[5::2]))


def main() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("TensorFlow's servers listen on every interface; run this under `unshare -rn`")
    tf.logging.set_verbosity(tf.logging.ERROR)
    if sys.argv[1] == "ps":
        tf.train.Server(CLUSTER, "ps").join()
    server = subprocess.Popen([sys.executable, __file__, "ps"])
    try:
        print(json.dumps({"median_ms": exchange_ms(int(sys.argv[1]))}))
    finally:
        server.kill()


if __name__ == "__main__":
    main()
