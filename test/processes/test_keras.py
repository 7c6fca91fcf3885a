"""The Keras callback, on the PyTorch back end."""

from conftest import FRAMEWORKS as PYTHON
from conftest import ROOT, needs_frameworks, tensors

pytestmark = needs_frameworks

STEP_FOR_STEP = """
import easgd.keras, keras, numpy as np

def make():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(4, trainable=False), keras.layers.BatchNormalization()]
    model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adagrad(0.1), "mse")
    return model

x = np.random.default_rng(0).normal(size=(96, 3)).astype("float32")
y = x.sum(axis=1, keepdims=True)
ours, theirs = make(), make()
elastic = easgd.keras.ElasticAveraging(communication_period=3, moving_rate=0.25, overlap=False)
ours.fit(x, y, batch_size=8, shuffle=False, callbacks=[elastic], verbose=0)
assert elastic.member is elastic.worker and elastic.worker.steps == 12

first, center = theirs.get_weights(), theirs.get_weights()
for step in range(12):
    theirs.train_on_batch(x[8 * step :][:8], y[8 * step :][:8])
    if step % 3 == 2:
        pulls = [0.25 * (own - c) for own, c in zip(theirs.get_weights(), center)]
        center = [c + pull for c, pull in zip(center, pulls)]
        theirs.set_weights([own - pull for own, pull in zip(theirs.get_weights(), pulls)])
for found, expected in zip(ours.get_weights(), center, strict=True):
    np.testing.assert_allclose(found, expected, atol=1e-5)
assert sum(np.abs(a - b).max() > 1e-3 for a, b in zip(first, center)) == 6
"""

# A lone worker's rounds leave its path alone.
IN_FRAGMENTS = """
import easgd.keras, keras, numpy as np

x = np.random.default_rng(0).normal(size=(96, 3)).astype("float32")
elastic = easgd.keras.ElasticAveraging(algorithm="async_diloco", communication_period=2)
ends = []
for callbacks in ([elastic], []):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adagrad(0.1), "mse")
    model.fit(x, x, batch_size=8, shuffle=False, callbacks=callbacks, verbose=0)
    ends.append(model.get_weights())
for found, expected in zip(*ends, strict=True):
    np.testing.assert_allclose(found, expected, atol=1e-5)

try:
    model.fit(x, x, callbacks=[elastic, keras.callbacks.EarlyStopping(restore_best_weights=True)])
except easgd.InputError as refusal:
    print(refusal)
"""

SEVERAL_STEPS_A_CALL = """
import easgd.keras, keras

model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
elastic = easgd.keras.ElasticAveraging()
elastic.set_model(model), elastic.set_params({"steps": 10})
elastic.on_train_begin(), elastic.on_epoch_begin(0)
for last in (3, 7, 11):  # As under TensorFlow and JAX, with steps_per_execution=4.
    elastic.on_train_batch_end(last, {"loss": 1.0})
"""


def train(lab, *arguments):
    env = {"KERAS_BACKEND": "torch", "OMP_NUM_THREADS": "1"}
    return lab.program(*arguments, env=env).finish()


def test_it_matches_easgd_written_in_keras_step_for_step(lab):
    train(lab, "--workers=1", "--", PYTHON, "-c", STEP_FOR_STEP)
    assert lab.summary()["steps"] == 12


def test_two_workers_train_the_example(lab):
    example = ROOT / "examples/keras_fashion.py"
    train(lab, "--workers=2", "--set=script.epochs=1", "--", PYTHON, example)
    assert lab.summary()["steps"] == 468 and lab.summary()["eval"]["accuracy"] > 0.75
    assert tensors(lab.run_dir / "model.safetensors")["0.moving_mean"].any()


def test_clocked_rounds_take_fragments_of_a_keras_model(lab):
    output = train(
        lab, "--workers=1", "--set=elastic.fragments=2", "--", PYTHON, "-c", IN_FRAGMENTS
    )
    assert lab.summary()["steps"] == 12 and "restore_best_weights would give" in output


def test_several_steps_in_one_call_all_count(lab):
    train(lab, "--workers=1", "--", PYTHON, "-c", SEVERAL_STEPS_A_CALL)
    assert lab.summary()["steps"] == 10


def test_the_muon_recipe_learns(lab):
    """It is here because Debian's PyTorch is too old for it, as for Keras."""
    example = ROOT / "examples" / "muon_recipe.py"
    train(lab, "--workers=2", "--set=train.steps=200", "--", PYTHON, example)
    assert lab.summary()["eval"]["loss"] < 2.8  # It starts at 5.6.
