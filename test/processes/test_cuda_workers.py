"""The real programs, with the stand-in for their CUDA module."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import BIN, ENDLESS, ROOT, free_addresses, tensors
from stand_in import environment

SHORT = ["--set=train={steps: 150, batch_size: 8}"]
ONE_STEP = ["--workers=1", "--set=train={steps: 1, batch_size: 8}"]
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


def test_a_large_group_takes_its_steps_from_a_stream(lab):
    header = ",".join(f"x{column}" for column in range(4096))
    rows = "".join("1," * 4096 + f"{row % 2}\n" for row in range(200))
    (lab.folder / "wide.csv").write_text(f"{header},y\n{rows}")
    config = lab.config(
        model={"layers": [{"type": "dense", "units": 2}]},
        data={"train": "wide.csv", "label": "y", "stream": True},
        train={"epochs": 1, "batch_size": 16, "devices": [f"/gpu:{each}" for each in range(5)]},
    )
    lab.train("--workers=1", STRICT, config=config, env=environment(gpus=5)).finish()
    assert (lab.summary()["steps"], lab.summary()["coverage"]["missed"]) == (3, 0)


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
        (environment(driver=11080), "the NVIDIA driver is for CUDA 11.8, but easgd was built with"),
        (environment(capability=70), "older than compute capability 7.5"),
    ],
)
def test_the_cause_of_an_unusable_gpu_is_given(lab, env, cause):
    assert cause in lab.start("easgd", "devices", env=env).finish()
    assert cause in lab.train("--set=train.device=/gpu:0", STRICT, env=env).finish(2)
    output = lab.train(*SHORT, env=env).finish()
    assert "warning: using the CPU instead of a GPU" in output and cause in output


def test_a_gpu_that_cannot_be_opened_is_a_warning_too(lab):
    full = environment(mib=1)
    assert "GPU 0 cannot be opened" in lab.train(
        *ONE_STEP, "--set=train.device=/gpu:0", STRICT, env=full
    ).finish(2)
    shutil.rmtree(lab.run_dir)
    output = lab.train(*ONE_STEP, env=full).finish()
    assert "warning: using the CPU instead of a GPU: GPU 0 cannot be opened" in output
    assert lab.summary()["workers"][0]["device"].endswith("CPU:0")


def test_having_no_gpu_is_a_warning_only_if_one_was_asked_for(lab):
    env = environment(gpus=0)
    assert "no GPU is visible" in lab.train("--set=train.device=/gpu:0", STRICT, env=env).finish(2)
    assert "warning" not in lab.train(*SHORT, env=env).finish()


def worker_log(lab):
    return (lab.run_dir / "logs" / "worker-0.log").read_text()


@pytest.mark.parametrize(
    ("capability", "asked", "used", "warns"),
    [
        (80, "auto", "tf32", False),
        (75, "auto", "fp32", False),
        (75, "tf32", "fp32", True),
        (80, "fp32", "fp32", False),
    ],
)
def test_the_precision_follows_the_card(lab, capability, asked, used, warns):
    env = environment(capability=capability)
    lab.train(*ONE_STEP, f"--set=train.precision={asked}", env=env).finish()
    assert f"not a GPU, {used};" in worker_log(lab)
    assert ("has no tf32" in worker_log(lab)) == warns


@pytest.mark.parametrize(
    ("mib", "change", "holds"),
    [
        (64, "train.seed=1", True),
        (8, "train.seed=1", False),
        (64, "placement.keep_data_on_device=false", False),
    ],
)
def test_data_stays_on_a_gpu_that_has_room(lab, mib, change, holds):
    data = "--set=data.train_samples=16000"  # 2 MiB, beside cuBLAS's 4.
    lab.train(*ONE_STEP, data, f"--set={change}", env=environment(mib=mib)).finish()
    assert ("it holds the data" in worker_log(lab)) == holds


def convolutions(lab, *arguments, **settings):
    """The algorithms and arithmetic, and the workspaces, of a net with two convolutions."""
    log = lab.folder / "stand-in.log"
    layers = ", ".join(f"{{type: conv2d, filters: {n}, kernel_size: 2}}" for n in (2, 4))
    net = [f"--set=model.layers=[{layers}, {{type: flatten}}, {{type: dense, units: 10}}]"]
    net += ["--set=data.shape=[4, 4, 1]", "--workers=1", "--set=train={steps: 8, batch_size: 2}"]
    lab.train(*net, *arguments, env=environment(log=log, **settings)).finish()
    lines = log.read_text()
    return set(re.findall("convolution: (.*)", lines)), set(re.findall("workspace: (.*)", lines))


def test_convolutions_share_a_workspace_and_keep_to_their_precision(lab):
    algorithms, workspaces = convolutions(lab, "--set=train.precision=fp32")
    assert algorithms == {"algorithm 1, math 3"}  # CUDNN_FMA_MATH
    assert len(workspaces) == 1


def test_an_algorithm_that_would_crowd_the_gpu_gives_way_to_a_slower_one(lab):
    algorithms, _ = convolutions(lab, mib=16, workspace_bytes=5 << 20)
    assert algorithms == {"algorithm 0, math 1"}


def test_a_convolution_with_no_bf16_algorithm_uses_more_bits(lab):
    convolutions(lab, "--set=train.precision=bf16", even_bf16=1)
    assert "bf16, which cuDNN lacks for 1 of the convolutions" in worker_log(lab)


def on_the_clock(lab, *arguments, **clock):
    """The seconds for which copies held the steps up, and the stall that the worker reports."""
    job = ["--workers=1", "--set=train={steps: 60, batch_size: 8}", *arguments]
    output = lab.train(*job, env=environment(**clock)).finish()
    held = re.search(
        r"stand-in clock: 60 steps, .* held by copies for (\S+) s", output + worker_log(lab)
    )
    return float(held[1]), lab.summary()["workers"][0]["stall_fraction"]


def test_no_step_queues_behind_an_exchange(lab):
    # A copy takes as long as four steps.
    held, _ = on_the_clock(lab, "--set=elastic.communication_period=15", step_ms=5, gb_s=0.0005)
    assert held == 0


def test_waiting_for_copies_is_stall(lab):
    # Steps take no time, so all that the device does is to wait.
    _, stall = on_the_clock(lab, "--set=elastic.communication_period=10", step_ms=0, gb_s=0.00005)
    assert stall > 0.3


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


@pytest.mark.parametrize("devices", [["/gpu:0"], ["/gpu:0", "/gpu:1"]])
def test_gpus_train_server_tables_as_the_cpu_does(lab, devices):
    lines = [f"{i % 7},{i % 5}|{i % 3},{i % 4 + 1}|2,{i % 2}\n" for i in range(16)]
    (lab.folder / "data.csv").write_text("user,seen,stars,y\n" + "".join(lines))
    layers = [
        {"name": "users", "type": "embedding", "input": "user", "dim": 4, "init_stddev": 0.5},
        {"name": "seen_ones", "type": "embedding_bag", "input": "seen", "table": "users"},
        {"name": "pairs", "type": "fm", "inputs": ["users", "seen_ones"]},
        {"type": "concat", "inputs": ["users", "pairs"]},
        {"type": "cross"},
        {"type": "dense", "units": 1},
    ]
    data = {"train": "data.csv", "label": "y", "categorical": ["user", "seen"]}
    config = lab.config(
        model={"loss": "binary_cross_entropy", "layers": layers},
        data=data | {"lists": {"seen": 2}, "id_weights": {"seen": "stars"}},
        train={"steps": 6, "batch_size": 16, "threads": 1, "deterministic": True},
    )
    lab.easgd("train", config, "--workers=1", "--run-dir=cpu")
    share = [f"--set=train.devices={devices}", f"--set=train.batch_size={16 // len(devices)}"]
    lab.train("--workers=1", STRICT, *share, config=config, env=environment(schedule=1)).finish()
    expected = tensors(lab.folder / "cpu/model.safetensors")
    for name, values in tensors(lab.run_dir / "model.safetensors").items():
        np.testing.assert_allclose(values, expected[name], atol=1e-4, err_msg=name)
