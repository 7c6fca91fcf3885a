"""Our files in PyTorch, and TensorFlow's in ours."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BIN, ROOT, tensors
from samples import COLOURS, IMAGE_MODEL, TABLE_MODEL, dense, images, write_table

PYTHON = os.environ.get("PEERS_PYTHON")
pytestmark = pytest.mark.skipif(
    not PYTHON,
    reason="needs PEERS_PYTHON, with torch, safetensors, tensorflow, tensorboard and jax",
)


def peer(lab, *arguments):
    command = [PYTHON, Path(__file__).with_name("peer_scripts.py"), *arguments]
    return subprocess.run(command, cwd=lab.folder, check=True, stdout=subprocess.PIPE).stdout


def test_tensorflows_records_give_the_same_models(lab):
    x, y = images()
    np.savez(lab.folder / "a.npz", x=x, y=y)
    write_table(lab.folder / "train.csv")
    peer(lab, "write_records")
    shaped = IMAGE_MODEL | {"input": [8, 8, 3]}
    table = {"numeric": ["size"], "categorical": ["kind"], "label": "y"}
    for model, plain, records in [
        (IMAGE_MODEL, {"train": "a.npz"}, {"train": "png.tfrecord", "image": "image"}),
        (shaped, {"train": "a.npz"}, {"train": "raw.tfrecord", "image": "image"}),
        (shaped, {"train": "a.npz"}, {"train": "floats.tfrecord", "image": "image"}),
        (TABLE_MODEL, {"train": "train.csv"} | table, {"train": "table.tfrecord"} | table),
    ]:
        expected, got = (
            tensors(lab.model(data["train"], model=model, data=data)) for data in (plain, records)
        )
        np.testing.assert_equal(got, expected)


def test_pytorch_gives_an_exported_models_logits(lab):
    x, y = images()
    np.save(lab.folder / "x.npy", x // 32)
    np.save(lab.folder / "y.npy", y)
    layers = [
        {"name": "conv", "type": "conv2d", "filters": 4, "kernel_size": 3, "padding": 1},
        {"name": "bn", "type": "batch_norm", "activation": "gelu"},
        {"name": "conv2", "type": "conv2d", "filters": 4, "kernel_size": 1},
        {"name": "added", "type": "add", "inputs": ["bn", "conv2"], "activation": "leaky_relu"},
        {"type": "concat", "inputs": ["added", "input"]},
        {"type": "average_pool", "pool_size": 3, "strides": 2, "padding": 1},
        dense(5, name="fc", activation="silu"),
        {"name": "peak", "type": "global_max_pool", "input": "added"},
        {"name": "bag", "type": "embedding_bag", "input": "input", "buckets": 256, "dim": 3},
        {"type": "concat", "inputs": ["fc", "peak", "bag"]},
        {"name": "ln", "type": "layer_norm"},
        dense(3, name="out"),
    ]
    lab.model(
        "net",
        model={"layers": layers},
        data={"train": "x.npy", "divide_by": 1, "class_names": COLOURS},
    )
    lab.easgd("export", "net.run", "-o", "net.safetensors")
    ours = [
        [float(row[name]) for name in COLOURS]
        for row in lab.predictions("net.safetensors", "x.npy")
    ]
    np.testing.assert_allclose(
        np.log(ours), json.loads(peer(lab, "torch_log_softmax", "net.safetensors")), atol=1e-4
    )


def test_tensorboard_reads_a_sweep_side_by_side(lab):
    lab.sweep("--vary=elastic.communication_period=2,20", "--set=train.steps=4000")
    runs = json.loads(peer(lab, "read_events"))
    names = ["baseline", "communication_period=2", "communication_period=20"]
    assert sorted(runs) == [f"runs/{name},seed=1" for name in names]
    for name, scalars in runs.items():
        lab.run_dir = lab.folder / "sweep" / name
        assert {"eval/accuracy", "train/learning_rate", "train/distance_to_center"} < set(scalars)
        for tag, points in scalars.items():
            kind, key = tag.split("/")
            ours = [
                [line["steps"], line[key]] for line in lab.metrics(kind) if line[key] is not None
            ]
            assert np.allclose(points, ours, rtol=1e-5)


@pytest.mark.parametrize("backend", ["tensorflow", "torch", "jax"])
def test_the_keras_example(lab, backend):
    env = {"KERAS_BACKEND": backend, "PYTHONPATH": str(BIN.parent / "python")}
    example = ["--", PYTHON, ROOT / "examples" / "keras_fashion.py"]
    lab.start(
        "easgd", "train", "--run-dir=run", "--set=script.epochs=2", *example, env=env
    ).finish()
    assert lab.summary()["steps"] == 937 and lab.summary()["eval"]["accuracy"] > 0.82
    assert tensors(lab.run_dir / "model.safetensors")["0.moving_mean"].any()
