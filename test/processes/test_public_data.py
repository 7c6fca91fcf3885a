"""The shipped configs on public data, which is not in the repository."""

import json
import os
import tarfile
from pathlib import Path

import pytest
from conftest import ROOT

DATA = Path(os.environ.get("EASGD_DATA", "")).resolve()
pytestmark = pytest.mark.skipif(
    "EASGD_DATA" not in os.environ, reason="needs the folder that EASGD_DATA names"
)


def test_census(lab):
    files = [f"--set=data.train={DATA}/adult-train.csv", f"--set=data.eval={DATA}/adult-test.csv"]
    lab.train(
        *files, "--ps=2", "--workers=4", config=ROOT / "configs/census_wide_deep.yaml"
    ).finish()
    assert lab.summary()["eval"]["samples"] == 16281
    assert lab.summary()["eval"]["auc"] >= 0.905


@pytest.mark.parametrize("name", ["cifar10_cnn", "cifar10_resnet"])
def test_cifar(lab, name):
    with tarfile.open(DATA / "cifar10-subset.tar.gz") as archive:
        archive.extractall(lab.folder)
    files = ["--set=data.train=train", "--set=data.eval=test"]
    config = ROOT / f"configs/{name}.yaml"
    lab.train(*files, "--set=train.epochs=2", config=config).finish()
    assert json.loads(lab.easgd("eval", "run", config, *files, "--json"))["accuracy"] > 0.2
