"""Run by the interpreter that has PyTorch and TensorFlow: peer_scripts.py FUNCTION ARGUMENTS."""

import csv
import json
import sys
from pathlib import Path

import numpy as np


def write_records():
    """Writes a.npz's images as TFRecord in three ways, and train.csv's rows in one."""
    import tensorflow as tf

    def feature(value):
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        if isinstance(value, int):
            return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))
        return tf.train.Feature(float_list=tf.train.FloatList(value=value))

    def write(path, rows, compression=None):
        with tf.io.TFRecordWriter(path, compression) as writer:
            for row in rows:
                features = tf.train.Features(
                    feature={name: feature(value) for name, value in row.items()}
                )
                writer.write(tf.train.Example(features=features).SerializeToString())

    arrays = np.load("a.npz")
    for name, form in {
        "png": lambda image: tf.io.encode_png(image).numpy(),
        "raw": lambda image: image.tobytes(),
        "floats": lambda image: image.ravel().tolist(),
    }.items():
        rows = [
            {"image": form(x), "label": int(y)}
            for x, y in zip(arrays["x"], arrays["y"], strict=True)
        ]
        write(f"{name}.tfrecord", rows, "GZIP" if name == "raw" else None)
    table = csv.DictReader(Path("train.csv").read_text().splitlines())
    write(
        "table.tfrecord",
        [
            {"size": [float(r["size"])], "kind": r["kind"].encode(), "y": r["y"].encode()}
            for r in table
        ],
    )


def torch_log_softmax(model):
    """Of test_peers.py's net, on x.npy."""
    import torch
    from safetensors.torch import load_file
    from torch import nn
    from torch.nn import functional

    net = nn.ModuleDict(
        {
            "conv": nn.Conv2d(3, 4, 3, padding=1),
            "bn": nn.BatchNorm2d(4),
            "conv2": nn.Conv2d(4, 4, 1),
            "fc": nn.Linear(7 * 16, 5),
            "bag": nn.EmbeddingBag(256, 3),
            "ln": nn.LayerNorm(12),
            "out": nn.Linear(12, 3),
        }
    ).eval()
    net.load_state_dict(load_file(model))
    stored = torch.from_numpy(np.load("x.npy"))
    x = stored.permute(0, 3, 1, 2).float()
    first = functional.gelu(net["bn"](net["conv"](x)))
    added = functional.leaky_relu(first + net["conv2"](first))
    pooled = functional.avg_pool2d(torch.cat([added, x], 1), 3, 2, 1, count_include_pad=False)
    parts = [
        functional.silu(net["fc"](pooled.flatten(1))),
        added.amax((2, 3)),
        net["bag"](stored.flatten(1).long()),
    ]
    print(json.dumps(net["out"](net["ln"](torch.cat(parts, 1))).log_softmax(1).tolist()))


def read_events():
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

    reader = EventMultiplexer().AddRunsFromDirectory("sweep").Reload()
    runs = {
        run: {tag: [(e.step, e.value) for e in reader.Scalars(run, tag)] for tag in tags["scalars"]}
        for run, tags in reader.Runs().items()
    }
    print(json.dumps(runs))


globals()[sys.argv[1]](*sys.argv[2:])
