import json
import os
import subprocess

import numpy as np
import pytest
from conftest import ROOT, tensors

CONFIG = """\
model:
  layers:
    - {name: conv, type: conv2d, filters: 3, kernel_size: [2, 3]}
    - {name: out, type: dense, units: 4}
data: {format: synthetic, shape: [4, 4, 2], classes: 4}
optimizer: {name: sgd, learning_rate: 1e-30}
train: {steps: 1}
"""
RANDOM = np.random.default_rng(1)
KERAS = {
    "conv2d/kernel": RANDOM.normal(size=(2, 3, 2, 3)),
    "conv2d/bias": RANDOM.normal(size=3).astype(">f4"),
    "dense/kernel": np.asfortranarray(RANDOM.normal(size=(18, 4)).astype(np.float16)),
    "global_step": np.int64(7),
}
MAP = [
    {"to": "conv.weight", "from": "conv2d/kernel", "transpose": True},
    {"to": "conv.bias", "from": "conv2d/bias"},
    {"to": "out.weight", "from": "dense/kernel", "transpose": [1, 0], "channels_last": True},
]


def train(lab, init_from, *arguments):
    (lab.folder / "job.yaml").write_text(CONFIG)
    return lab.train(
        f"--set=train.init_from={json.dumps(init_from)}", *arguments, config="job.yaml"
    )


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_tensorflows_layouts_are_carried_over(lab, save):
    save(lab.folder / "tf.npz", **KERAS)
    output = train(lab, {"path": "tf.npz", "map": MAP}).finish()
    assert "random start: out.bias" in output and "tf.npz: global_step" in output
    model = tensors(lab.run_dir / "model.safetensors")
    by_channel = KERAS["dense/kernel"].reshape(3, 2, 3, 4).transpose(3, 2, 0, 1).reshape(4, 18)
    np.testing.assert_allclose(
        model["conv.weight"], KERAS["conv2d/kernel"].transpose(3, 2, 0, 1), 1e-6
    )
    np.testing.assert_array_equal(model["conv.bias"], KERAS["conv2d/bias"])
    np.testing.assert_array_equal(model["out.weight"], by_channel)

    (lab.folder / "tf.npz").unlink()  # A resumed run has no more need of it.
    train(lab, {"path": "tf.npz", "map": MAP}, "--set=train.steps=2").finish()


def test_a_model_of_ours_starts_another_with_a_new_head(lab):
    train(lab, None, "--run-dir=first", "--set=train.seed=5").finish()
    output = train(lab, "first/model.safetensors", "--set=model.layers.out.units=5").finish()
    assert "out.weight (which is [5, 18], but the file gives [4, 18])" in output
    old, new = (tensors(lab.folder / run / "model.safetensors") for run in ("first", "run"))
    np.testing.assert_array_equal(old["conv.weight"], new["conv.weight"])


@pytest.mark.parametrize(
    ("init_from", "words"),
    [
        ("absent.npz", "No such file"),
        ("job.yaml", "neither a safetensors nor an .npz"),
        ("cut.npz", "damaged"),
        ("tf.npz", "nothing matches"),
        ("nan.npz", "not finite"),
        ("objects.npz", "dtype"),
        ({"path": "tf.npz", "map": [{"to": "conv.bais"}]}, 'did you mean "conv.bias"'),
        ({"path": "tf.npz", "map": [{"to": "conv.bias", "from": "b"}]}, "it has conv2d/kernel"),
        ({"path": "tf.npz", "map": [MAP[2] | {"transpose": False}]}, "check `transpose`"),
        ({"path": "tf.npz", "map": [MAP[2] | {"transpose": [0, 0]}]}, "each of the 2 axes"),
    ],
)
def test_a_bad_warm_start_is_refused(lab, init_from, words):
    np.savez(lab.folder / "tf.npz", **KERAS)
    np.savez(lab.folder / "nan.npz", **{"conv.bias": [1, np.nan, 3]})
    np.savez(lab.folder / "objects.npz", **{"conv.bias": np.array([{}, 1, 2], dtype=object)})
    (lab.folder / "cut.npz").write_bytes((lab.folder / "tf.npz").read_bytes()[:-30])
    assert words in train(lab, init_from).finish(2)


RECIPE = """\
model:
  layers:
    - {name: conv, type: conv2d, filters: 3, kernel_size: [2, 3], activation: relu}
    - {name: out, type: dense, units: 4}
data: {format: idx, train: images, train_labels: labels, eval: images, eval_labels: labels}
optimizer: {name: sgd, learning_rate: 1e-30}
train:
  steps: 1
  init_from:
    path: weights.npz
    map:
      - {to: conv.weight, from: conv2d/kernel, transpose: true}
      - {to: conv.bias, from: conv2d/bias}
      - {to: out.weight, from: dense/kernel, transpose: true, channels_last: true}
      - {to: out.bias, from: dense/bias}
"""


@pytest.mark.skipif("TF1_PYTHON" not in os.environ, reason="TF1_PYTHON names no TensorFlow 1")
def test_a_tensorflow_checkpoint_gives_tensorflows_loss(lab):
    def tensorflow(*arguments):
        return subprocess.check_output([os.environ["TF1_PYTHON"], *arguments], cwd=lab.folder)

    expected = float(tensorflow(ROOT / "test/processes/tf1_checkpoint.py").split()[-1])
    (lab.folder / "job.yaml").write_text(RECIPE)
    for saver in ("ordinary", "swapping"):
        tensorflow(ROOT / "examples/export_tf_checkpoint.py", saver, "weights.npz")
        lab.train(f"--run-dir=from-{saver}", config="job.yaml").finish()
        summary = json.loads((lab.folder / f"from-{saver}/summary.json").read_text())
        assert summary["eval"]["loss"] == pytest.approx(expected, rel=1e-5)
