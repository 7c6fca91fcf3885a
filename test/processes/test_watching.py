"""What a run tells of itself while it goes, and how it takes to a slow link."""

import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request

import numpy as np
import pytest
from conftest import ENDLESS, free_addresses, tensors, wait_for

KATIB = r"([\w|-]+)\s*=\s*([+-]?\d*(\.\d+)?([Ee][+-]?\d+)?)"
OFTEN = "--set=metrics.summary_every_seconds=0.05"


def stop(process):
    os.kill(process.popen.pid, signal.SIGTERM)
    return process.finish(143)


@pytest.mark.parametrize("later", [False, True])
def test_the_center_is_scored_between_checkpoints(lab, later):
    often = ["--set=metrics.eval_every_steps=50", f"--set=metrics.eval_later={later}"]
    job = lab.train(ENDLESS, OFTEN, *often, "--set=optimizer.schedule={warmup_steps: 1e8}")
    lab.wait_until_training()
    wait_for(lambda: len(lab.metrics("train")) > 10)
    assert later == (lab.metrics("eval") == [])
    output = stop(job)
    scores = lab.metrics("eval")
    assert len(scores) > 2 and len(lab.checkpoints()) == 1
    assert [each["steps"] for each in scores] == sorted(each["steps"] for each in scores)
    printed = [float(value) for name, value, *_ in re.findall(KATIB, output) if name == "loss"]
    assert printed == pytest.approx([each["loss"] for each in scores], rel=1e-5)
    for line in lab.metrics("train"):
        assert line["learning_rate"] == pytest.approx(0.1 * line["steps"] / 1e8, rel=1e-3)


def test_the_distance_is_from_a_worker_to_the_center(lab):
    sections = {
        "model": {"layers": [{"name": "out", "type": "dense", "units": 3}]},
        "data": {"format": "synthetic", "shape": [8], "classes": 3},
        "elastic": {"communication_period": 20, "moving_rate": 0.25},
    }
    first = tensors(lab.model("still", "--set=optimizer.learning_rate=1e-30", **sections))
    last = tensors(lab.model("moved", **sections))
    moved = np.sqrt(sum(((last[name] - first[name]) ** 2).sum() for name in first))
    lab.run_dir = lab.folder / "moved.run"
    assert lab.metrics("train")[-1]["distance_to_center"] == pytest.approx(moved / 0.25, rel=1e-4)


def test_a_trace_has_the_chosen_steps(lab):
    trace = "--set=metrics.trace={from_step: 11, steps: 40}"
    lab.train(trace, "--set=train.deterministic=true", "--set=train.steps=200").finish()
    events = json.loads((lab.run_dir / "traces" / "worker-1.json").read_text())["traceEvents"]
    spans = [event for event in events if event["ph"] == "X"]
    steps = [span["name"] for span in spans if span["tid"] == 1 and span["name"] != "stall"]
    assert steps == ["data", "compute", "update"] * 40
    assert [span["name"] for span in spans].count("exchange") == 4
    assert all(span["dur"] >= 0 for span in spans)


def scrape_all(lab):
    job = lab.train(
        ENDLESS, "--ps=1", "--set=metrics.prometheus=0", "--set=metrics.eval_points=1e6"
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lab.wait_until_training()

    def scrape(task):
        log = (lab.run_dir / "logs" / f"{task}.log").read_text()
        return opener.open(re.search(r"http://\S+", log)[0]).read().decode()

    wait_for(lambda: "center_accuracy" in scrape("worker-0"))
    wait_for(lambda: "worker_distance" in scrape("worker-1"))
    pages = [scrape(task) for task in ("ps-0", "worker-0", "worker-1")]
    stop(job)
    return pages


def test_every_process_answers_prometheus(lab):
    server, chief, worker = (
        dict(line.split() for line in page.splitlines() if line[0] != "#")
        for page in scrape_all(lab)
    )
    summary = lab.summary()
    assert int(server["easgd_shard_center_bytes"]) == summary["shards"][0]["bytes"]
    assert chief["easgd_job_budget_steps"] == "1000000000" and "easgd_job_workers" not in worker
    assert 0 < int(worker["easgd_worker_steps_total"]) <= summary["workers"][1]["steps"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus's promtool")
def test_promtool_finds_no_fault(lab):
    for page in scrape_all(lab):
        subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)


def test_tasks_on_a_host_count_up_from_the_port(lab):
    port = int(free_addresses(1)[0].split(":")[1])
    output = lab.train(f"--set=metrics.prometheus=192.0.2.1:{port}", "--ps=1").finish(2)
    task, number = re.search(r"(\S+): error: .* listen on 192.0.2.1:(\d+)", output).groups()
    assert int(number) - port == ["ps-0", "worker-0", "worker-1"].index(task)


def test_an_emulated_link_is_no_faster_than_it_says(lab):
    link = "--set=network.emulate={bandwidth: 4Mbit, delay: 2ms}"
    lab.train(link, "--ps=1", "--workers=3", "--set=train.steps=450").finish()
    summary = lab.summary()
    assert summary["emulated_link"] == "4 Mbit/s, 2 ms one way"
    # Half goes each way, and each worker's last two exchanges may come after the last step.
    carried = summary["exchange_bytes"] / 2 * (1 - 6 / summary["exchanges"])
    assert 8 * carried / summary["train_seconds"] < 4e6


def test_an_automatic_period_grows_instead_of_stalling(lab):
    link = "--set=network.emulate.delay=100ms"
    job = lab.train(ENDLESS, link, "--set=elastic.communication_period=auto")
    log = lab.run_dir / "logs" / "worker-1.log"
    wait_for(lambda: log.exists() and "a step takes" in log.read_text())
    lab.wait_until_training()
    # Only at first do workers wait, for their share of the budget.
    wait_for(lambda: any(line["stall_fraction"] == 0 for line in lab.metrics("train")))
    stop(job)
    found = re.search(
        r"period (\d+): a step takes (\S+) ms, and an exchange (\S+)", log.read_text()
    )
    period, step, exchange = map(float, found.groups())
    assert exchange >= 200 and period * step > 0.98 * exchange
