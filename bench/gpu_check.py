#!/usr/bin/env python3
"""Checks and times easgd's CUDA path on this host's GPU, within eight minutes.

Run it as `check`, from the folder that `./run gpu-bundle` makes, with a Python that has PyTorch.
It exits 1 unless every stage passed or was skipped.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
EASGD = HERE / "bin" / "easgd"
TESTS = HERE / "bin" / "easgd-tests"
END = time.monotonic() + 470
DATA = "--set=data={format: synthetic, shape: [28, 28], classes: 10, noise: 4, train_samples: 6400}"
ON_GPU = ["--set=train.device=/gpu:0", "--set=placement.allow_soft_placement=false"]

Result = tuple[bool | None, str]  # None for a stage that was skipped.


def run(*command: str | Path, seconds: float = 90, ours: bool = True) -> str:
    """Our programs find the bundle's libraries, and NVIDIA's among Python's packages."""
    parts = ("cu13", "cudnn", "nccl")
    folders = [HERE / "lib", *(Path(p, "nvidia", part, "lib") for p in sys.path for part in parts)]
    search = [str(each) for each in folders if each.is_dir()] + [os.getenv("LD_LIBRARY_PATH", "")]
    done = subprocess.run(
        command,
        env={**os.environ, "LD_LIBRARY_PATH": ":".join(filter(None, search))} if ours else None,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=max(0.1, min(seconds, END - time.monotonic())),
    )
    if done.returncode != 0:
        raise RuntimeError(f"exit code {done.returncode}:\n{done.stdout[-3000:]}")
    return done.stdout


def last_json(output: str) -> Any:
    return json.loads([line for line in output.splitlines() if line.startswith("{")][-1])


class Stages:
    def __init__(self, rehearsal: bool) -> None:
        self.rehearsal = rehearsal

    def parity(self) -> Result:
        output = run(TESTS, "[cuda]", seconds=120)
        return "SKIPPED" not in output, " ".join(output.replace("=", "").split())

    def sanitizer(self) -> Result:
        program = shutil.which("compute-sanitizer")
        program = program or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
        if program is None:
            return None, "compute-sanitizer is not installed"
        # The libraries handle some API errors themselves, and their kernels are not ours to judge.
        only_ours = ["--report-api-errors=no", "--kernel-name", "kns=on_gpu", "--error-exitcode=1"]
        for tool in ("memcheck", "racecheck"):
            run(program, f"--tool={tool}", *only_ours, TESTS, "*table of kernels*", seconds=70)
        return True, "memcheck and racecheck found nothing"

    def training(self) -> Result:
        size = "{steps: 12, batch_size: 2}" if self.rehearsal else "{steps: 4000, batch_size: 100}"
        config = HERE / "configs" / "fashion_cnn.yaml"
        with tempfile.TemporaryDirectory() as folder:
            job = ["--ps=2", "--workers=1", f"--run-dir={folder}", f"--set=train={size}"]
            run(EASGD, "train", config, *job, DATA, *ON_GPU)
            summary = json.loads(Path(folder, "summary.json").read_text())
        accuracy, stall = summary["eval"]["accuracy"], summary["workers"][0]["stall_fraction"]
        report = f"accuracy {accuracy:.1%} (over 80%), stall {stall:.2%} (under 2%)"
        return accuracy > 0.8 and stall < 0.02, report

    def update(self) -> Result:
        size = ["--mib=1", "--repeats=2"] if self.rehearsal else []
        got = last_json(run(EASGD, "bench", "update", "--gpu=0", "--json", *size))
        rate, ratio = got["update_gb_a_second"], got["ratio"]
        return ratio >= 0.85, f"{rate:.0f} GB/s, {ratio:.0%} of a copy's (at least 85%)"

    def step(self, model: str) -> Result:
        repeats = f"--repeats={1 if self.rehearsal else 1000}"
        config = HERE / "configs" / f"fashion_{model}.yaml"
        tiny = ["--set=train.batch_size=1"] if self.rehearsal else []
        ours = run(EASGD, "bench", "step", config, DATA, *ON_GPU, *tiny, repeats, "--json")
        peer = [sys.executable, str(HERE / "torch_step.py"), f"--model={model}", "--synthetic"]
        modes = [[], []] if self.rehearsal else [["--device=cuda"], ["--device=cuda", "--graph"]]
        outputs = [ours, *(run(*peer, repeats, *mode, ours=False) for mode in modes)]
        own, eager, graph = (last_json(output)["median_ms"] for output in outputs)
        return eager / own >= 2 and graph / own >= 1, (
            f"{own:.3f} ms; PyTorch eager {eager / own:.2f}x that (at least 2x), "
            f"with graphs {graph / own:.2f}x (at least 1x)"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse",
        metavar="MODULE",
        help="only try the stages, at tiny sizes, with the tests' stand-in and PyTorch on the CPU",
    )
    module = parser.parse_args().rehearse
    if module:
        os.environ["EASGD_CUDA_MODULE"] = os.path.abspath(module)
    try:
        devices = run(EASGD, "devices")
    except RuntimeError as failure:
        print(f"easgd cannot start; it needs Debian 12's glibc and libstdc++ or later. {failure}")
        return 1
    print(devices)
    if "/device:GPU:0" not in devices:
        return 1

    stages = Stages(bool(module))
    plan: dict[str, Callable[[], Result]] = {
        "parity tests": stages.parity,
        "compute-sanitizer": stages.sanitizer,
        "training with servers": stages.training,
        "fused update": stages.update,
        "MLP step": lambda: stages.step("mlp"),
        "convolutional step": lambda: stages.step("cnn"),
    }
    all_good = True
    for name, stage in plan.items():
        try:
            passed, report = stage()
            word = "skipped" if passed is None else "passed" if passed else "MISSED"
            if module and passed is not None:
                word, report = "rehearsed", "its figures are not a GPU's"
        except (RuntimeError, subprocess.TimeoutExpired) as failure:
            word, report = "FAILED", str(failure)
        all_good = all_good and not word.isupper()
        print(f"{name}: {word}: {report}", flush=True)
    return 0 if all_good else 1


if __name__ == "__main__":
    sys.exit(main())
