import pytest
from conftest import BIN, ROOT, SYNTHETIC

BUILT = BIN.parent / "test"
SMOOTHED, EXTRAS, STALE = (BUILT / f"lib{name}.so" for name in ("smoothed", "extras", "stale"))


def plugins(*paths):
    return f"--set=plugins={[str(path) for path in paths]}"


def test_a_plugin_brings_a_model_a_data_source_and_an_optimizer(lab):
    own = ["model={type: prior}", "data={format: coins}", "optimizer={name: plain}"]
    arguments = [plugins(EXTRAS), *(f"--set={each}" for each in own)]
    assert "gave 99 values for 100" in lab.train(*arguments, "--set=data.values=99").finish(2)
    lab.train(*arguments).finish()
    assert lab.summary()["eval"]["loss"] == pytest.approx(0.5623, abs=0.003)
    listing = lab.start("easgd", "optimizers", "run/config.yaml").finish()
    assert "plain        CPU only" in listing and "coins" in listing and "prior" in listing


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([plugins("absent.so")], "there is no file"),
        ([plugins(ROOT / "LICENSE")], "cannot load a plug-in"),
        ([plugins(BIN.parent / "lib/libeasgd.so")], "is not a plug-in"),
        ([plugins(STALE)], "built for plug-in version 999"),
        ([plugins(SMOOTHED, SMOOTHED)], '"smoothed" is registered twice'),
        (
            [plugins(SMOOTHED), "--set=optimizer.name=smoothed", "--set=optimizer.smothing=0"],
            'did you mean "smoothing"',
        ),
        (
            [plugins(SMOOTHED), "--set=optimizer.name=smoothed", "--set=optimizer.smoothing=1"],
            "in [0, 1)",
        ),
        (
            [plugins(EXTRAS), "--set=optimizer={name: plain, schedule: {type: cosine}}"],
            "learning_rate()",
        ),
        (
            [
                plugins(EXTRAS),
                "--set=optimizer={name: plain}",
                "--set=train.device=/gpu:0",
                "--set=placement.allow_soft_placement=false",
            ],
            '"plain" has no CUDA variant',
        ),
    ],
)
def test_a_bad_plugin_gets_a_clear_error(lab, arguments, words):
    assert words in lab.train(*arguments).finish(2)
    assert not lab.run_dir.exists()


def test_optimizers_are_listed_with_their_options(lab):
    listing = lab.start("easgd", "optimizers", "--plugin", SMOOTHED).finish()
    assert "smoothing=0.5, inner=adagrad, learning_rate, initial_accumulator_value=0.1" in listing
    assert "smoothed" not in lab.start("easgd", "optimizers", SYNTHETIC).finish()
