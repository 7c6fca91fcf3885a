"""The real programs, with the stand-in for their CUDA module."""

from pathlib import Path

import pytest
from conftest import BIN, ENDLESS, ROOT, free_addresses
from stand_in import environment

SHORT = ["--set=train={steps: 150, batch_size: 8}"]
PAIR = ["--workers=1", "--set=train.devices=[/gpu:0, /gpu:1]"]
STRICT = "--set=placement.allow_soft_placement=false"


def test_gpus_are_dealt_out_and_train(lab):
    output = lab.train("--workers=3", *SHORT, env=environment(schedule=1)).finish()
    assert "worker-1 runs on /job:worker/task:1/device:GPU:1 (CPU stand-in, not a GPU)" in output
    assert [row["device"][-5:] for row in lab.summary()["workers"]] == ["GPU:0", "GPU:1", "GPU:0"]
    assert lab.summary()["eval"]["accuracy"] > 0.7


def test_a_group_is_one_worker_and_its_run_resumes_on_the_cpu(lab):
    lab.train(*SHORT, *PAIR, env=environment(schedule=2)).finish()
    before = lab.summary()
    assert (before["samples"], before["exchanges"], len(before["workers"])) == (2400, 15, 1)
    assert before["eval"]["accuracy"] > 0.8
    output = lab.train(*SHORT, *PAIR, "--set=train.steps=151", env=environment(gpus=1)).finish()
    assert "using the CPU instead of /device:GPU:1: there is no such index" in output
    assert "afresh" not in output
    assert lab.summary()["samples"] == 2416


@pytest.mark.parametrize(("fault", "words"), [("hang", "not answered"), ("error", "on GPU 1")])
def test_a_failed_rank_ends_its_group(lab, fault, words):
    deadline = "--set=network.timeout_seconds=3"
    job = lab.train(*SHORT, *PAIR, deadline, env=environment(nccl_fault=fault))
    assert words in job.finish(1)
    assert not job.session()


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        ({"EASGD_CUDA_MODULE": "/nowhere.so"}, "no CUDA module at /nowhere.so"),
        ({"EASGD_CUDA_MODULE": str(ROOT / "LICENSE")}, "cannot be loaded"),
        (environment(gpus=0), "no GPU is visible"),
    ],
)
def test_the_cause_of_an_unusable_gpu_is_given(lab, env, cause):
    assert cause in lab.start("easgd", "devices", env=env).finish()
    assert cause in lab.train("--set=train.device=/gpu:0", STRICT, env=env).finish(2)
    assert "warning" not in lab.train(*SHORT, env=env).finish()


def test_out_of_memory_is_explained(lab):
    output = lab.train("--set=model.layers.hidden.units=1e5", env=environment(mib=8)).finish(1)
    assert "is out of memory: 17 MiB more were needed, and 4 MiB of 8 MiB were free" in output


def test_only_workers_load_the_module(lab):
    job = lab.train(ENDLESS, env=environment())
    lab.wait_until_training()
    for role in ("ps", "worker"):
        loaded = Path(f"/proc/{job.child(f'easgd-{role}', 0)}/maps").read_text()
        assert ("stand_in" in loaded) == (role == "worker")


def test_a_users_own_model_stays_on_the_cpu(lab):
    a, b = free_addresses(2)
    common = [ROOT / "examples/custom_worker.yaml", f"--cluster_spec=ps|{a},worker|{b}"]
    lab.start("easgd-ps", *common)
    lab.start("custom-worker", *common, "--run-dir=run", env=environment()).finish()
    assert lab.summary()["workers"][0]["device"].endswith("CPU:0")


def test_a_plugin_runs_on_a_gpu_only_with_its_cuda_variant(lab):
    env = environment()
    common = [*SHORT, "--set=optimizer.name=smoothed", "--set=train.device=/gpu:0"]
    cpu_only = f"--set=plugins={BIN.parent / 'test/libsmoothed.so'}"
    assert '"smoothed" has no CUDA variant' in lab.train(*common, cpu_only, env=env).finish(2)
    lab.train(*common, f"--set=plugins={env['EASGD_TEST_CUDA_PLUGIN']}", env=env).finish()
    assert lab.summary()["workers"][0]["device"].endswith("GPU:0")
    assert lab.summary()["eval"]["accuracy"] > 0.7
