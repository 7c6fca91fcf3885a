"""What more workers learn from the same samples under async_diloco, with our own models.

Usage: more_workers.py BIN_DIR [workers] [outer]. The census needs the folder that EASGD_DATA names.
It exits 1 if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from racing import at_most, show, verdict

CONFIGS = Path(__file__).resolve().parents[1] / "configs"
TUNING_SEED, SEEDS = 1001, (1, 2, 3)
RATES = (0.005, 0.01, 0.02, 0.04)
FASHION = [str(CONFIGS / "fashion_mlp.yaml")]
CLOCKED = ["--set=elastic.algorithm=async_diloco", "--set=elastic.wire=int2"]


def scores(programs: Path, arguments: list[str], seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="easgd-bench-") as folder:
        train = [str(programs / "easgd"), "train", *arguments, "--ps=1", f"--run-dir={folder}"]
        subprocess.run([*train, f"--set=train.seed={seed}"], check=True, capture_output=True)
        return dict(json.loads(Path(folder, "summary.json").read_text())["eval"])


def workers(programs: Path) -> bool:
    """Synchronous training is one worker that takes all the workers' batches as one."""

    def accuracies(arguments: list[str]) -> list[float]:
        tried = [[*arguments, f"--set=optimizer.learning_rate={rate}"] for rate in RATES]
        best = max(tried, key=lambda each: scores(programs, each, TUNING_SEED)["accuracy"])
        return [100 * scores(programs, best, seed)["accuracy"] for seed in SEEDS]

    gaps = {}
    for count in (4, 16, 50, 100):
        batch = f"--set=train.batch_size={128 * count}"
        samples = {
            "synchronous": accuracies([*FASHION, "--workers=1", batch]),
            "async_diloco, 2 bits": accuracies([*FASHION, *CLOCKED, f"--workers={count}"]),
        }
        theirs, ours = show(f"Fashion-MNIST, 15 epochs, {count} workers", samples, "%").values()
        gaps[count] = ours - theirs
    return verdict(f"{gaps[16]:+.2f} points at 16 workers; target -0.5", gaps[16] >= -0.5)


def outer(programs: Path) -> bool:
    """The automatic outer momentum against plain averaging."""
    tasks = {"Fashion-MNIST": [*FASHION, "--set=train.epochs=5"]}
    if data := os.environ.get("EASGD_DATA"):
        files = [
            f"--set=data.train={data}/adult-train.csv",
            f"--set=data.eval={data}/adult-test.csv",
        ]
        tasks["Census"] = [str(CONFIGS / "census_wide_deep.yaml"), *files]
    else:
        print("The census is SKIPPED: EASGD_DATA is not set")
    results = []
    for task, arguments in tasks.items():
        for count in (2, 4, 16):
            job = [*arguments, *CLOCKED, f"--workers={count}"]
            rivals = {"plain averaging": [*job, "--set=elastic.outer_momentum=0"], "auto": job}
            samples = {
                name: [scores(programs, each, seed)["loss"] for seed in SEEDS]
                for name, each in rivals.items()
            }
            plain, auto = show(f"{task}, {count} workers", samples, "nats", 3).values()
            results.append(at_most(auto / plain, "the loss of plain averaging, within noise", 1.01))
    return all(results)


def main() -> int:
    benchmarks = {each.__name__: each for each in (workers, outer)}
    results = [benchmarks[name](Path(sys.argv[1])) for name in sys.argv[2:] or benchmarks]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
