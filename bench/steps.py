"""One training step beside the peers', on one core.

Usage: steps.py BIN_DIR [mlp] [cnn] [bf16] [embedding]. It exits 1 if a target is missed.
"""

import json
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
from embeddings import FIELDS, click_model
from racing import Command, at_least, race

HERE = Path(__file__).resolve().parent
TORCH = f"PyTorch {version('torch')}"
EAGER = f"{TORCH}, eager"


def ours(programs: Path, config: Path, repeats: int) -> Command:
    flags = f"--set=train.threads=1 --set=train.device=/cpu:0 --json --repeats={repeats}"
    return [programs / "easgd", "bench", "step", config, *flags.split()]


def in_torch(model: str, repeats: int) -> Command:
    return [sys.executable, HERE / "torch_step.py", f"--model={model}", f"--repeats={repeats}"]


def dense(programs: Path, model: str, repeats: int, lead_over_eager: float) -> list[bool]:
    commands = {
        "easgd": ours(programs, HERE.parent / "configs" / f"fashion_{model}.yaml", repeats),
        EAGER: in_torch(model, repeats),
        f"{TORCH}, compiled": [*in_torch(model, repeats), "--compile"],
    }
    tensorflow = f"TensorFlow {version('tensorflow-cpu')}"
    names = {"jax": f"JAX {version('jax')}", "tensorflow": tensorflow, "xla": f"{tensorflow}, XLA"}
    for peer, name in names.items():
        commands[name] = [sys.executable, HERE / "peer_steps.py", peer, model, str(repeats)]
    ms = race(f"One step of fashion_{model}", commands, 5 if model == "mlp" else 3)
    own = ms.pop("easgd")
    return [
        at_least(ms[EAGER] / own, "the speed of eager PyTorch", lead_over_eager),
        at_least(min(ms.values()) / own, "that of the fastest peer", 1.3),
    ]


def in_bf16(programs: Path) -> list[bool]:
    """It has no target."""
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        print("SKIPPED: this processor has no bf16")
        return []
    for model, repeats in (("mlp", 500), ("cnn", 20)):
        own = ours(programs, HERE.parent / "configs" / f"fashion_{model}.yaml", repeats)
        commands: dict[str, Command] = {
            "easgd": [*own, "--set=train.precision=bf16"],
            EAGER: [*in_torch(model, repeats), "--bf16"],
            f"{TORCH}, compiled": [*in_torch(model, repeats), "--bf16", "--compile"],
        }
        race(f"One step of fashion_{model} in bf16", commands, 3)
    return []


def embedding(programs: Path) -> list[bool]:
    rows = 10_000_000
    with tempfile.TemporaryDirectory(prefix="easgd-bench-") as name:
        folder = Path(name)
        ids = np.random.default_rng(0).integers(0, rows, (500_000, FIELDS), dtype="i4")
        np.savez(folder / "ids.npz", x=ids, y=ids[:, 0] % 2)
        rest = {"data": {"train": "ids.npz"}, "train": {"batch_size": 128, "steps": 1}}
        (folder / "job.json").write_text(json.dumps(click_model(rows, 16) | rest))
        commands = {
            "easgd": ours(programs, folder / "job.json", 3000),
            EAGER: in_torch("embedding", 3000),
        }
        ms = race("One step with a table of 10 million rows, and sparse Adagrad", commands, 3)
    return [at_least(ms[EAGER] / ms["easgd"], "the speed of PyTorch", 3)]


def main() -> int:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    programs = Path(sys.argv[1])
    benchmarks = {
        "mlp": lambda: dense(programs, "mlp", 500, 2.5),
        "cnn": lambda: dense(programs, "cnn", 20, 2),
        "bf16": lambda: in_bf16(programs),
        "embedding": lambda: embedding(programs),
    }
    results = [met for name in sys.argv[2:] or benchmarks for met in benchmarks[name]()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
