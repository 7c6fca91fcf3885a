"""`easgd sweep`, from its flags to its verdict."""

import csv
import json
import shutil
import signal

import pytest
from conftest import ROOT, SYNTHETIC, wait_for

PERIODS = "--vary=elastic.communication_period=2,20"


def rows(lab, name="results.csv"):
    with (lab.folder / "sweep" / name).open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_grid_is_run_once_and_may_grow(lab):
    output = lab.sweep(PERIODS, "--vary=workers=1,3", "--set=elastic.moving_rate=tensorflow")
    assert "NOT fixed: it runs from 0.015 to 0.45" in output and "One seed cannot tell" in output
    found = rows(lab)
    assert [(row["workers"], row["moving_rate"]) for row in found] == [
        ("1", "0.45"),
        ("3", "0.15"),
        ("1", "0.045"),
        ("3", "0.015"),
    ]
    for row in found:
        run = lab.folder / "sweep" / row["run"]
        summary = json.loads((run / "summary.json").read_text())
        assert len(summary["workers"]) == int(row["workers"]) and list(run.glob("events.*"))
        assert float(row["accuracy"]) == pytest.approx(summary["eval"]["accuracy"])
        assert int(row["wire_bytes"]) == summary["wire_bytes"]
    (baseline,) = rows(lab, "other_runs.csv")
    assert baseline["role"] == "baseline" and baseline["steps"] == "400"

    more = "--vary=elastic.communication_period=2,20,50"
    output = lab.sweep(more, "--vary=workers=1", "--set=elastic.moving_rate=tensorflow")
    assert "Keeping 3 runs" in output and rows(lab)[0] == found[0] | goal_costs(rows(lab)[0])
    output = lab.sweep(more, "--vary=workers=1", code=2)
    assert "elastic.moving_rate was tensorflow, and is now auto" in output


def goal_costs(row):
    return {key: value for key, value in row.items() if key.endswith("to_target")}


def test_runs_that_break_are_recorded_and_the_rest_go_on(lab):
    output = lab.sweep(
        "--set=optimizer={name: sgd}",
        "--vary=optimizer.learning_rate=0.1,1e20",
        "--vary=train.init_from=null,=1+1",
        "--no-baseline",
    )
    found = rows(lab)
    assert [row["status"] for row in found] == ["finished", "failed", "diverged", "failed"]
    assert found[1]["train.init_from"] == "'=1+1" and "No such file" in found[1]["reason"]
    assert found[2]["accuracy"] == ""
    assert "Recommended: learning_rate=0.1, init_from=null" in output
    assert "1 run diverged" in output and "2 runs failed" in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_sweep_goes_on(lab, number):
    arguments = ["--vary=train.steps=100,30000", "--no-baseline", "--set=train.batch_size=8"]
    sweep = lab.start_sweep(*arguments)
    wait_for((lab.folder / "sweep/runs/steps=30000,seed=1/metrics.jsonl").exists)
    assert "another sweep is running" in lab.sweep(*arguments, code=2)
    sweep.popen.send_signal(number)
    sweep.finish(130 if number == signal.SIGINT else -number)
    wait_for(lambda: not sweep.session())
    assert "Keeping" in lab.sweep(*arguments)
    assert [(row["status"], row["steps"]) for row in rows(lab)] == [
        ("finished", "100"),
        ("finished", "30000"),
    ]


def test_a_file_tunes_each_setting_on_a_seed_of_its_own(lab):
    (lab.folder / "mine.yaml").write_text(
        f"config: {SYNTHETIC}\nset: {{train: {{seed: 5}}}}\nbaseline: false\n"
        "vary: {elastic: {algorithm: [easgd, local_sgd]}}\n"
        "tune: {optimizer.learning_rate: [1e-6, 0.1]}\ntarget: {accuracy: 60%}\n"
    )
    assert "reaches accuracy 60.00% soonest" in lab.sweep(config="mine.yaml")
    assert {(row["optimizer.learning_rate"], row["seed"]) for row in rows(lab)} == {("0.1", "5")}
    assert [row["seed"] for row in rows(lab, "other_runs.csv")] == ["1005"] * 4


def plant(lab, name, accuracies, seconds):
    """Finished runs whose accuracy rises in a straight line from 0."""
    for seed, (accuracy, time) in enumerate(zip(accuracies, seconds, strict=True), 1):
        run = lab.folder / "sweep" / "runs" / f"{name},seed={seed}"
        run.mkdir(parents=True)
        work = {"steps": 400, "samples": 800, "wire_bytes": 100, "train_seconds": time}
        score = {"loss": 1, "accuracy": accuracy}
        summary = {"status": "finished", "exchanges": 4, "eval": score | {"samples": 9}} | work
        (run / "summary.json").write_text(json.dumps(summary))
        points = [dict.fromkeys(work | score, 0), work | score]
        lines = [json.dumps(point | {"kind": "eval"}) for point in points]
        (run / "metrics.jsonl").write_text("\n".join([*lines, '{"kind": "ev']))
    (lab.folder / "sweep" / "sweep.json").write_text('{"format": 1}')


@pytest.mark.parametrize(
    ("rival", "words"),
    [
        # Welch's t is 2.69 and 2.94, with 4 degrees of freedom, where 2.776 is the limit.
        ([0.768, 0.778, 0.788], "within noise over: communication_period=20. Of those"),
        ([0.766, 0.776, 0.786], "is beyond the noise"),
    ],
)
def test_the_verdict_weighs_noise_and_the_baseline(lab, rival, words):
    plant(lab, "communication_period=2", [0.79, 0.8, 0.81], [10, 10, 10])
    plant(lab, "communication_period=20", rival, [5, 5, 5])
    plant(lab, "baseline", [0.89, 0.9, 0.91], [90, 90, 90])
    output = lab.sweep(PERIODS, "--seeds=3")
    assert "Recommended: communication_period=2. " in output and words in output
    assert "loses to a single worker in final accuracy: 80.00 ± 1.00% against its 90.00" in output

    output = lab.sweep(PERIODS, "--seeds=3", "--target=accuracy=0.4")
    assert "Recommended: communication_period=20. " in output
    assert "leads a single worker in time to accuracy 40.00%" in output
    assert float(rows(lab)[1]["seconds_to_target"]) == pytest.approx(5)
    assert "No setting reached" in lab.sweep(PERIODS, "--seeds=3", "--target=accuracy=0.805")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "say what to vary"),
        (["--vary=elastic.period=1,2"], "communication_period"),
        (["--vary=elastic.communication_period=1,0"], "(with communication_period=0)"),
        (["--vary=elastic.communication_period=1,,2"], "a value is missing"),
        (["--vary=workers=2,2"], "twice"),
        (["--vary=workers=many"], "whole number"),
        ([PERIODS, "--target=accuracy=87"], "87%"),
        ([PERIODS, "--target=auc=0.9"], "no auc"),
        ([PERIODS, "--run-dir=."], "is not a sweep's"),
    ],
)
def test_a_mistake_shows_before_any_run(lab, arguments, words):
    (lab.folder / "results.csv").write_text("mine")
    assert words in lab.sweep(*arguments, code=2)
    assert not (lab.folder / "sweep").exists()


@pytest.mark.parametrize("file", sorted(ROOT.glob("configs/sweeps/*.yaml")), ids=lambda f: f.stem)
def test_the_shipped_sweeps_resolve(lab, file):
    sweep = lab.start_sweep(config=file)
    wait_for(lambda: "The moving rate is" in sweep.output or sweep.popen.poll() is not None)
    assert "The moving rate is" in sweep.output


def test_a_stored_sweep_of_format_1_is_kept_and_extended(lab):
    stored = ROOT / "test/fixtures/sweep_format_1"
    shutil.copytree(stored, lab.folder / "sweep")
    more = "--vary=elastic.communication_period=2,5,7"
    assert "Keeping 2 runs" in lab.easgd("sweep", stored / "sweep.yaml", "--run-dir=sweep", more)
    *old, new = rows(lab)
    for row in old:
        summary = json.loads((stored / row["run"] / "summary.json").read_text())
        assert float(row["train_seconds"]) == pytest.approx(summary["train_seconds"], rel=1e-6)
    assert len(old) == 2 and new["status"] == "finished"
