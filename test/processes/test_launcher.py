import contextlib
import json
import os
import re
import struct

import pytest
from conftest import SYNTHETIC


def test_a_run_leaves_the_documented_files(lab):
    job = lab.train("--ps", 3, "--workers", 2, "--set", "placement.log_device_placement=true")
    output = job.finish()
    assert not job.session()
    assert "\r" not in output and "\033" not in output
    assert "hidden.weight [64, 32]: local on /job:worker/task:0/device:" in output

    summary = lab.summary()
    assert (summary["status"], summary["steps"], summary["samples"]) == ("finished", 2000, 128000)
    assert summary["eval"]["accuracy"] > 0.9
    weights = 32 * 64 + 64 + 64 * 10 + 10
    assert summary["wire_bytes"] >= summary["exchanges"] * weights * 8
    assert [row["bytes"] for row in summary["shards"]] == [920 * 4, 921 * 4, 921 * 4]
    assert sum(row["steps"] for row in summary["workers"]) == 2000
    assert 200 <= summary["exchanges"] <= 203
    for index, row in enumerate(summary["workers"]):
        assert row["device"].startswith(f"/job:worker/task:{index}/device:")
        assert 0 <= row["stall_fraction"] <= 1 and row["achieved_period"] <= 10

    model = (lab.run_dir / "model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", model)
    header = json.loads(model[8 : 8 + length])
    assert len(model) == 8 + length + 4 * weights
    assert header["hidden.weight"]["shape"] == [64, 32]
    assert json.loads(header["__metadata__"]["architecture"])["layers"][1]["units"] == 10

    metrics = [json.loads(line) for line in (lab.run_dir / "metrics.jsonl").open()]
    assert metrics[-1]["kind"] == "eval"
    assert metrics[-1]["accuracy"] == pytest.approx(summary["eval"]["accuracy"])
    assert len(list(lab.run_dir.glob("events.out.tfevents.*"))) == 1
    assert len(list((lab.run_dir / "logs").iterdir())) == 5
    assert "moving_rate: auto" in (lab.run_dir / "config.yaml").read_text()


def test_a_terminal_gets_a_bar(lab):
    ours, theirs = os.openpty()
    job = lab.train("--set=train.steps=1e9", terminal=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    bar = r"\r\[[#-]+\] +\d+%  loss [\d.]+  accuracy [\d.]+%  [\d,]+ samples/s  [\d:]+"
    seen = ""
    with contextlib.suppress(OSError):
        while not re.search(bar, seen) and len(seen) < 20000:
            seen += os.read(ours, 4096).decode()
    assert re.search(bar, seen), seen + job.output


def test_each_run_gets_a_fresh_directory(lab):
    for _ in range(2):
        lab.start("easgd", "train", SYNTHETIC, "--set", "train.steps=3").finish()
    assert len(list(lab.folder.glob("runs/synthetic_cluster-*/model.safetensors"))) == 2


@pytest.mark.parametrize(
    "changes",
    [
        ["elastic.overlap=false", "optimizer={name: adam, learning_rate: 0.01}"],
        ["elastic.communication_period=1", "optimizer.name=sgd", "elastic.moving_rate=paper"],
        ["placement={strategy: greedy, partitioner: {type: fixed_size, num_shards: 3, axis: 1}}"],
        ["placement.strategy=round_robin", "train.threads=2"],
    ],
)
def test_other_settings_learn_too(lab, changes):
    lab.train("--ps=5", "--set=train.steps=600", *(f"--set={each}" for each in changes)).finish()
    assert lab.summary()["eval"]["accuracy"] > 0.9


def test_a_lone_blocking_worker_repeats_itself_from_the_saved_config(lab):
    lab.train("--workers=1", "--set=elastic.overlap=false", "--set=train.steps=200").finish()
    again = ["train", "run/config.yaml", "--workers=1", "--ps=3", "--run_dir", "a b #c"]
    lab.start("easgd", *again).finish()
    first, second = ((lab.folder / run / "model.safetensors") for run in ("run", "a b #c"))
    assert first.read_bytes() == second.read_bytes()


def test_a_gpu_that_is_not_there_is_a_warning(lab):
    output = lab.train("--set=train.device=/gpu:63", "--set=train.steps=5").finish()
    assert "warning: using the CPU instead of /device:GPU:63" in output


def test_bf16_on_a_cpu_without_it_warns_and_trains(lab):
    short = ["--set=train.precision=bf16", "--set=train.steps=100"]
    output = lab.train(*short, env={"ONEDNN_MAX_CPU_ISA": "AVX2"}).finish()
    assert "computes in fp32" in output
