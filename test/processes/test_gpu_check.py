"""The GPU bundle's check, around imitations of its programs."""

import json
import os
import shutil
import sys

import pytest
from conftest import ROOT, wait_for

EASGD = """case $1$2 in
    devices) echo /device:GPU:0 ;;
    benchstep) echo '{"median_ms": 0.25}' ;;
    benchupdate) echo '{"update_gb_a_second": 900, "ratio": 0.9}' ;;
    train*) echo its last words >"${4#*=}/worker.log"; echo "no luck"; exit 1 ;;
esac"""
TORCH_STEP = """import sys
sys.exit("cannot compile") if "--compile" in sys.argv else print('{"median_ms": 0.5}')"""


@pytest.fixture
def check(lab):
    bundle = lab.folder / "bundle"
    shutil.copytree(ROOT / "bench/gpu", bundle)
    (bundle / "bin").mkdir()
    (bundle / "torch_step.py").write_text(TORCH_STEP)

    def start(*arguments, **programs):
        for name, text in ({"easgd": EASGD} | programs).items():
            path = bundle / "bin" / name.replace("_", "-")
            path.write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o755)
        env = {"PATH": f"{bundle / 'bin'}:{os.environ['PATH']}"}
        return lab.start(sys.executable, bundle / "check.py", "--out=logs", *arguments, env=env)

    return start


def results(lab):
    lines = map(json.loads, (lab.folder / "logs/results.jsonl").read_text().splitlines())
    return [(line["stage"], line["verdict"]) for line in lines]


def test_logs_survive_a_timeout_and_a_failure_and_later_stages_run(lab, check):
    hangs = "echo got this far; sleep 1000"
    check("--timeout=2", "parity", "training", "update", easgd_tests=hangs).finish(1)
    assert results(lab) == [("parity", "FAILED"), ("training", "FAILED"), ("update", "passed")]
    log = (lab.folder / "logs/check.log").read_text()
    assert "got this far\n[no end within 2 s" in log and "no luck" in log
    assert [each.read_text() for each in lab.folder.glob("logs/*/worker.log")] == [
        "its last words\n"
    ]


def test_logs_survive_the_end_of_the_check_itself(lab, check):
    process = check("parity", easgd_tests="sleep 0.5; echo $$ is here; exec sleep 1000")
    log = lab.folder / "logs/check.log"
    wait_for(lambda: log.exists() and "is here" in log.read_text())
    process.popen.terminate()
    process.finish(143)
    wait_for(lambda: not os.path.exists(f"/proc/{log.read_text().split()[-3]}"))


def test_a_peer_that_fails_discards_no_figure(check):
    output = check("mlp").finish(1)
    assert "easgd in bf16: 0.250 ms" in output and "cannot compile" in output
    assert "best of 2 modes takes 2.00 times as long" in output


@pytest.mark.parametrize(
    ("stage", "said", "code", "verdict"),
    [
        ("sanitizer", "Error: Device not supported", 1, "skipped"),
        ("sanitizer", "Invalid __global__ write", 1, "FAILED"),
        ("two-gpus", "SKIPPED, too few GPUs. All tests passed", 0, "skipped"),
        ("plugin", "No tests ran", 0, "FAILED"),
    ],
)
def test_what_could_not_run_is_told_from_what_failed(lab, check, stage, said, code, verdict):
    program = f"echo {said}; exit {code}"
    check(stage, compute_sanitizer=program, easgd_tests=program).finish(int(verdict == "FAILED"))
    assert set(results(lab)) == {(stage, verdict)}
