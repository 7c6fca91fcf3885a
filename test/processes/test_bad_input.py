"""Bad input gets one message and exit code 2, before anything is started or written."""

import gzip
import socket
import struct

import pytest
from conftest import SYNTHETIC

IMAGES = struct.pack(">IIII", 0x803, 40, 2, 2) + bytes(range(160))
LABELS = struct.pack(">II", 0x801, 40) + bytes([0, 1, 2, 1] * 10)
CONFIG = """\
model:
  layers:
    - {name: out, type: dense, units: 3}
data: {format: idx, train: images.gz, train_labels: labels}
optimizer: {name: sgd, learning_rate: 1e-3}
train: {steps: 5}
"""


@pytest.fixture
def config(lab):
    folder = lab.folder / "job"
    folder.mkdir()
    (folder / "images.gz").write_bytes(gzip.compress(IMAGES))
    (folder / "labels").write_bytes(LABELS)
    (folder / "job.yaml").write_text(CONFIG)
    return folder / "job.yaml"


def assert_refused(lab, process, *words):
    output = process.finish(2)
    assert output.count("\n") == 1, output
    for word in words:
        assert word in output
    assert not lab.run_dir.exists()


def test_a_config_from_windows_trains(lab, config):
    config.write_bytes(b"\xef\xbb\xbf" + CONFIG.replace("\n", "\r\n").encode())
    lab.train(config=config).finish()
    assert (lab.summary()["steps"], lab.summary()["eval"]) == (5, None)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("steps", "setps", ["job.yaml:6", '"steps"']),
        ("units: 3", "units: three", ["job.yaml:3", "whole number"]),
        ("train: {", "elastic: {communication_period: 0}\ntrain: {", ["job.yaml:6", "at least 1"]),
        ("train: {", "elastic: {moving_rate: 1.5}\ntrain: {", ["job.yaml:6", "(0, 1]"]),
        ("type: dense, units: 3", "type: max_pool, pool_size: 3", ["job.yaml:3", "does not fit"]),
        ("images.gz", "imgs.gz", ["job.yaml:4", "job/imgs.gz", "No such file"]),
        ("units: 3", "units: 2", ["job/labels", "sample 2 has label 2", "3 outputs"]),
        (
            "train: {",
            "placement: {allow_soft_placement: false}\ntrain: {device: /gpu:63, ",
            ["job.yaml:7", "cannot use /device:GPU:63"],
        ),
    ],
)
def test_a_bad_config(lab, config, old, new, words):
    config.write_text(CONFIG.replace(old, new))
    assert_refused(lab, lab.train(config=config), *words)


def test_a_truncated_data_file(lab, config):
    config.with_name("images.gz").write_bytes(gzip.compress(IMAGES)[:-40])
    assert_refused(lab, lab.train(config=config), "job/images.gz", "cut short")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["easgd", "trian"], ["`easgd train`"]),
        (["easgd", "train"], ["CONFIG is missing"]),
        (["easgd", "train", "absent.yaml"], ["absent.yaml", "No such file"]),
        (["easgd", "train", SYNTHETIC, "--wokers=2"], ["--workers"]),
        (["easgd", "train", SYNTHETIC, "--workers=0"], ["--workers", "from 1"]),
        (["easgd", "train", SYNTHETIC, "--set", "epochs"], ["KEY=VALUE"]),
        (
            ["easgd", "train", SYNTHETIC, "--set=train.device=localhost:2225"],
            ["/job:worker/task:1"],
        ),
        (["easgd-ps", SYNTHETIC], ["--task-index"]),
        (["easgd-ps", SYNTHETIC, "--task-index=2"], ["no /job:ps/task:2", "0 to 1"]),
        (["easgd-ps", "/dev/null"], ["no cluster", "easgd train"]),
        (["easgd-ps", "/dev/null", "--cluster-spec=ps|a:1,worker|b:1"], ["network.insecure"]),
        (["easgd-worker", SYNTHETIC, "--job-name=ps"], ["easgd-ps"]),
    ],
)
def test_bad_usage(lab, command, words):
    assert_refused(lab, lab.start(*command), *words)


def test_a_busy_port(lab):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        server = lab.start("easgd-ps", SYNTHETIC, f"--set=cluster.ps=[{address}]")
        assert_refused(lab, server, address, "in use", "another port")
