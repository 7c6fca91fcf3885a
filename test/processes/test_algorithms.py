import csv
import json

import pytest
from cluster import Cluster, stop_all
from conftest import ENDLESS, SYNTHETIC, wait_for

ALGORITHMS = ["easgd", "easgd_sync", "eamsgd", "downpour", "local_sgd", "diloco", "independent"]
ALGORITHMS += ["async_diloco"]
# So that the result does not hang on the scheduler. DOWNPOUR adds stale changes in full, and is
# unstable at the config's period and rate. An average is poor if one worker had few of the steps.
STEADYING = {
    "downpour": ["elastic.communication_period=2", "optimizer.learning_rate=0.05"],
    "independent": ["train.deterministic=true"],
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_learns_and_meets_the_budget(lab, algorithm):
    settings = [f"elastic.algorithm={algorithm}", "train.steps=901", *STEADYING.get(algorithm, [])]
    lab.train("--workers=3", *(f"--set={each}" for each in settings)).finish()
    summary = lab.summary()
    assert (summary["algorithm"], summary["steps"]) == (algorithm, 901)
    assert summary["eval"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("settings", "share"),
    [("{wire: bf16, rho: 0.01}", 0.5), ("{wire: int8, algorithm: easgd_sync}", 0.377)],
)
def test_a_narrow_wire_learns_on_fewer_bytes(lab, settings, share):
    def planned(*more):
        return json.loads(lab.easgd("plan", SYNTHETIC, "--json", *more))["exchange_bytes"]

    lab.train(f"--set=elastic={settings}", "--set=train.steps=900").finish()
    summary = lab.summary()
    assert summary["eval"]["accuracy"] > 0.85
    for moved in (
        summary["exchange_bytes"] / summary["exchanges"],
        planned(f"--set=elastic={settings}"),
    ):
        assert moved / planned() == pytest.approx(share, abs=0.005)


@pytest.mark.parametrize("period", [10, "auto"])
def test_clocked_rounds_learn_on_two_bits_in_fragments(lab, period):
    settings = "algorithm: async_diloco, wire: int2, fragments: 2, communication_period"
    flags = [f"--set=elastic={{{settings}: {period}}}", "--set=train.steps=6000", "--workers=3"]
    assert "int2 wire, 2 fragments" in lab.train(*flags).finish()
    assert lab.summary()["eval"]["accuracy"] > 0.85
    lab.train(*flags, "--set=train.steps=6100", "--ps=3").finish()
    assert lab.summary()["steps"] == 6100


def test_a_sweep_covers_clocked_rounds(lab):
    varied = ["--vary=elastic.communication_period=10,auto", "--vary=elastic.wire=fp32,int2"]
    fixed = ["--set=elastic.algorithm=async_diloco", "--set=train.steps=900", "--run-dir=sweep"]
    lab.easgd("sweep", SYNTHETIC, *varied, *fixed)
    with open(lab.folder / "sweep" / "results.csv", newline="") as file:
        assert [float(row["accuracy"]) > 0.85 for row in csv.DictReader(file)] == [True] * 4


def test_fragments_that_cannot_be_had_draw_a_warning(lab):
    def plan(settings):
        return lab.start("easgd", "plan", SYNTHETIC, f"--set=elastic={settings}").finish()

    assert "elastic.fragments has no effect under easgd" in plan("{fragments: 2}")
    assert "elastic.fragments is only" in plan("{algorithm: async_diloco, fragments: 64}")


def test_heartbeats_get_past_a_chunk_that_takes_longer_than_a_lease(lab):
    config = lab.config(
        model={"layers": [{"type": "dense", "units": 8}]},
        data={"format": "synthetic", "shape": [4096], "classes": 8, "train_samples": 64},
        network={"lease_seconds": 1, "emulate": {"bandwidth": "600kbit"}},
        train={"steps": 1, "batch_size": 4},
    )
    output = lab.train("--ps=1", "--workers=1", config=config).finish()
    assert "warning: waiting" not in output and "silent" not in output
    # The weights went up and came back once, with no repeat.
    assert lab.summary()["exchange_bytes"] == 2 * 4 * 4097 * 8


@pytest.mark.parametrize("algorithm", ["easgd", "downpour", "diloco"])
def test_deterministic_runs_give_the_same_bits(lab, algorithm):
    def model(name, *more):
        settings = [
            "train={steps: 500, deterministic: true}",
            f"elastic.algorithm={algorithm}",
            *more,
        ]
        lab.train(
            "--workers=3", f"--run-dir={name}", *(f"--set={each}" for each in settings)
        ).finish()
        return (lab.folder / name / "model.safetensors").read_bytes()

    assert model("first") == model("second") != model("other", "train.seed=2")


def test_a_synchronous_job_goes_on_without_a_dead_worker_and_takes_it_back(lab):
    cluster = Cluster(lab, ENDLESS, "--set=elastic.algorithm=diloco")
    tasks = cluster.start_all()
    cluster.wait_for_steps(1)
    tasks[3].popen.kill()
    wait_for(lambda: cluster.worker(1)["state"] == "silent")
    cluster.wait_for_steps(0)
    tasks[1].popen.kill()
    tasks[1].popen.wait()
    tasks[1], tasks[3] = cluster.start("ps-1"), cluster.start("worker-1")
    cluster.wait_for_steps(1)
    stop_all(tasks)
    assert lab.summary()["eval"]["accuracy"] > 0.85


def test_tensorflows_settings_are_resolved_and_logged(lab):
    changes = ["--set=elastic={moving_rate: tensorflow, rho: tensorflow}", "--set=train.steps=50"]
    assert "moving rate 0.045, rho 0.45" in lab.train(*changes).finish()
    assert "moving rate 0.045, rho 0.45" in (lab.run_dir / "logs/worker-1.log").read_text()


def test_unstable_or_idle_settings_draw_warnings(lab):
    unstable = ["--workers=8", "--set=elastic={algorithm: easgd_sync, moving_rate: 0.3}"]
    assert (
        "outside the stability bound" in lab.start("easgd", "plan", SYNTHETIC, *unstable).finish()
    )
    assert "outside the stability bound" in lab.train(*unstable, "--set=train.steps=8").finish()
    few = lab.start("easgd", "plan", SYNTHETIC, "--workers=100").finish()
    assert "only 20 steps and 2 exchanges" in few
    assert "warning" not in lab.start("easgd", "plan", SYNTHETIC).finish()


def test_independent_workers_that_were_never_averaged_leave_no_checkpoint(lab):
    cluster = Cluster(lab, ENDLESS, "--set=elastic.algorithm=independent")
    tasks = cluster.start_all()
    cluster.wait_for_steps(1)
    stop_all(tasks[2:])
    stop_all(tasks[:2])
    assert not lab.checkpoints()


def test_the_wait_after_the_last_step_is_no_stall(lab):
    slow = "--set=network.emulate={bandwidth: 100Mbit, delay: 20ms}"
    # A lone worker is dealt two steps before it has to ask for more.
    short = ["--workers=1", "--set=train.steps=2", "--set=elastic.communication_period=100"]
    lab.train(slow, *short).finish()
    assert not any(row["stall_fraction"] for row in lab.summary()["workers"])
