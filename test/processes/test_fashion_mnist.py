from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(),
    reason="Debian's dataset-fashion-mnist is not installed",
)


def test_the_demo_reaches_87_percent(lab):
    lab.train("--ps=2", "--workers=2", config=ROOT / "configs/fashion_mlp.yaml").finish()
    assert lab.summary()["eval"]["samples"] == 10000
    assert lab.summary()["eval"]["accuracy"] >= 0.87


def test_the_convolutional_net_learns(lab):
    short = ["--set=train.steps=60", "--set=train.batch_size=32"]
    period = "--set=elastic.communication_period=2"
    lab.train(*short, period, config=ROOT / "configs/fashion_cnn.yaml").finish()
    assert lab.summary()["eval"]["accuracy"] >= 0.6
