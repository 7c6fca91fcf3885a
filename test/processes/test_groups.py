"""Scripts under torchrun: as several workers, and as DDP or FSDP2 groups that are one each."""

import os
import shlex
import signal
from collections import Counter

import pytest
from conftest import ROOT, SCRIPTS, needs_frameworks, slow, tensors, torchrun, wait_for

pytestmark = needs_frameworks
WORKER = SCRIPTS / "group_worker.py"


def by_task(*commands):
    """A program that runs the command of its worker's index."""
    cases = "".join(
        f"""*'"index": {index}}}'*) exec {shlex.join(map(str, command))};; """
        for index, command in enumerate(commands)
    )
    return ["--", "sh", "-c", f"case $TF_CONFIG in {cases}esac"]


def check_one_result(lab, processes):
    notes = lab.notes("note-*.json")
    assert len(notes) == processes
    for note in notes:
        assert note["outputs"] == pytest.approx(notes[0]["outputs"], abs=1e-6)
    assert notes[0]["outputs"] == pytest.approx([1, 0, 0, 0, 0], abs=0.25)
    assert set(tensors(lab.run_dir / "model.safetensors")) == {
        "0.weight",
        "0.bias",
        "2.weight",
        "2.bias",
    }
    assert lab.summary()["coverage"]["missed"] == 0
    return notes


def test_a_group_takes_the_path_of_one_process(lab):
    output = lab.start(*torchrun(2, SCRIPTS / "group_matches.py", "run")).finish()
    assert lab.summary()["steps"] == 5 and "warning: " not in output


@pytest.mark.parametrize(
    ("kind", "processes"), [("plain", 2), pytest.param("pairs", 4, marks=slow)]
)
def test_torchruns_processes_become_one_job(lab, kind, processes):
    lab.start(*torchrun(processes, WORKER, kind)).finish()
    notes = check_one_result(lab, processes)
    assert all(note["workers"] == 2 for note in notes)
    assert Counter(each for note in notes for each in note["read"]) == dict.fromkeys(range(1200), 2)


@slow
def test_a_job_of_plain_processes_goes_on_when_torchrun_restarts_them(lab):
    lab.start(*torchrun(2, "--max-restarts=1", WORKER, "plain", "kill-1-0")).finish()
    assert all(note["had_state"] for note in check_one_result(lab, 2))


@pytest.mark.parametrize("victim", ["0-2", pytest.param("0-0", marks=slow)])
def test_a_ranks_death_fails_its_group_alone(lab, victim):
    """The first group has the chief, and the second is of another kind and size."""
    groups = torchrun(3, WORKER, "fsdp", f"kill-{victim}"), torchrun(2, WORKER, "ddp", "wait")
    output = lab.program("--ps=2", "--workers=2", *by_task(*groups)).finish()
    assert (
        output.count("restarting it") == 1 and "worker-0 exited with code 1; restarting" in output
    )
    assert [note["had_state"] for note in check_one_result(lab, 5)] == 3 * [True] + 2 * [False]


@slow
def test_a_stop_signal_to_one_rank_stops_its_group_with_that_code(lab):
    job = lab.start(*torchrun(2, WORKER, "ddp", "no-finish", "stop"))
    assert "exitcode: 143" in job.finish(1) and lab.summary()["status"] == "interrupted"


@slow
def test_ctrl_c_stops_a_group_and_saves(lab):
    job = lab.program("--workers=1", "--set=train.epochs=1e6", "--", *torchrun(2, WORKER, "fsdp"))
    wait_for(lambda: lab.checkpoints())
    os.killpg(job.popen.pid, signal.SIGINT)
    job.finish(130)
    assert lab.summary()["status"] == "interrupted"


@pytest.mark.parametrize(
    ("launcher", "arguments", "words"),
    [
        (True, ["plain"], "their model is not a DDP or FSDP2 one"),
        (False, ["late"], "given to DDP after its optimizer was wrapped"),
        (False, ["ddp", "lone-center"], "every rank of a group must call"),
    ],
)
@slow
def test_what_would_go_wrong_in_silence_is_refused(lab, launcher, arguments, words):
    command = torchrun(2, WORKER, *arguments)
    job = lab.program("--workers=1", "--", *command) if launcher else lab.start(*command)
    assert words in job.finish(1)


@slow
def test_the_example_learns(lab):
    example = torchrun(2, ROOT / "examples/torchrun_pretrain.py", "--parallel=fsdp", "--steps=100")
    lab.program("--workers=1", "--", *example).finish()
    assert lab.summary()["eval"]["loss"] < 3  # It starts at 5.6.
