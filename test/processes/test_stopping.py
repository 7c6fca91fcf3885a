"""However `easgd train` ends, it leaves no process behind."""

import os
import signal
import time
from pathlib import Path

import pytest
from conftest import ENDLESS, wait_for


@pytest.fixture
def job(lab):
    started = lab.train(ENDLESS)
    lab.wait_until_training()
    assert len(started.session()) == 5
    return started


def assert_saved(lab):
    assert lab.summary()["status"] == "interrupted"
    assert lab.summary()["eval"]["accuracy"] > 0.9
    assert list(lab.run_dir.glob("checkpoints/*/manifest.json"))


@pytest.mark.parametrize(
    ("kill", "number", "code"),
    [
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGINT, 130),
        (os.kill, signal.SIGTERM, 143),
    ],
)
def test_a_signal_saves_and_exits(lab, job, kill, number, code):
    kill(job.popen.pid, number)
    assert "To go on" in job.finish(code)
    assert not job.session()
    assert_saved(lab)


def test_children_save_and_exit_when_the_launcher_dies(lab, job):
    job.popen.kill()
    wait_for(lambda: not job.session())
    assert_saved(lab)


@pytest.mark.parametrize(("role", "index"), [("ps", 0), ("worker", 0), ("worker", 1)])
def test_a_child_is_restarted_a_bounded_number_of_times(lab, role, index):
    job = lab.train(ENDLESS, "--max-restarts=1", "--set=network.lease_seconds=2")
    lab.wait_until_training()
    before = job.session()
    victim = job.child(f"easgd-{role}", index)
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: "restarting it (1 of 1)" in job.output)
    log = lab.run_dir / f"logs/{role}-{index}.log"
    wait_for(lambda: log.read_text().count("holding" if role == "ps" else "training on") == 2)
    lab.wait_until_training()
    assert set(before) - set(job.session()) == {victim}

    os.kill(job.child(f"easgd-{role}", index), signal.SIGKILL)
    assert f"The job failed: {role}-{index} was killed by signal 9" in job.finish(200)
    assert not job.session()
    assert lab.summary()["status"] == "failed"


def test_a_suspended_job_goes_on(lab):
    job = lab.train(ENDLESS, "--set=network.timeout_seconds=3")
    lab.wait_until_training()
    os.killpg(job.popen.pid, signal.SIGSTOP)
    time.sleep(4.5)
    os.killpg(job.popen.pid, signal.SIGCONT)
    lab.wait_until_training()
    job.popen.terminate()
    job.finish(143)


def test_divergence_fails_with_advice_and_saves_no_model(lab):
    job = lab.train("--set=optimizer={name: sgd, learning_rate: 1e12}")
    output = job.finish(1)
    assert output.count("lower optimizer.learning_rate") == 1, output
    assert not job.session()
    assert lab.summary()["status"] == "failed"
    assert not list(lab.run_dir.glob("**/*.safetensors"))


def test_only_one_idle_thread_of_a_worker_takes_signals(job):
    def takes_sigterm(thread):
        blocked = (thread / "status").read_text().split("SigBlk:")[1].split()[0]
        return not int(blocked, 16) >> (signal.SIGTERM - 1) & 1

    pid = job.child("easgd-worker", 0)
    (taker,) = filter(takes_sigterm, Path(f"/proc/{pid}/task").iterdir())
    assert int(taker.name) != pid
