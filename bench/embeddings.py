"""Tables exchanged by rows, and tables read as a stream, each beside its target.

Usage: embeddings.py BIN_DIR [zipf] [rows] [stream]. It exits 1 if a target is missed.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from racing import Command, figures, race, verdict
from tasks import Job, free_addresses, wait_for

FIELDS = 4
SEEDS = (1, 2, 3)


def click_model(rows: int, width: int) -> dict[str, Any]:
    layers = [
        {"name": "table", "type": "embedding", "buckets": rows, "dim": width},
        {"type": "dense", "units": 32, "activation": "relu"},
        {"type": "dense", "units": 1},
    ]
    return {
        "model": {"loss": "binary_cross_entropy", "layers": layers},
        "optimizer": {"name": "adagrad", "learning_rate": 0.1, "initial_accumulator_value": 1e-4},
    }


def write_clicks(folder: Path, rows: int, samples: int) -> None:
    """Zipf ids, each with an effect of its own, and an interaction of the first two fields.

    `rare.npz` has the held-out samples with an id that training saw from 1 to 10 times.
    """
    random = np.random.default_rng(0)
    each = rows // FIELDS
    chances = 1 / np.arange(1, each + 1) ** 1.1
    ranks = random.choice(each, (samples + 200_000, FIELDS), p=chances / chances.sum())
    ids = random.permutation(rows)[ranks + each * np.arange(FIELDS)]
    effects, tastes = random.normal(size=rows), random.normal(size=rows)
    logits = effects[ids].sum(axis=1) + tastes[ids[:, 0]] * tastes[ids[:, 1]]
    labels = random.random(len(ids)) < 1 / (1 + np.exp(-logits))
    seen = np.bincount(ids[:samples].ravel(), minlength=rows)[ids[samples:]]
    rare = ((seen >= 1) & (seen <= 10)).any(axis=1)
    np.savez(folder / "train.npz", x=ids[:samples].astype("i4"), y=labels[:samples])
    np.savez(folder / "eval.npz", x=ids[samples:], y=labels[samples:])
    np.savez(folder / "rare.npz", x=ids[samples:][rare], y=labels[samples:][rare])


def zipf_job(programs: Path, data: Path, workers: int, how: str, seed: int) -> tuple[float, float]:
    """The center's log-loss on all held-out samples, and on those with a rare id."""
    budget = 15_000
    config = click_model(100_000, 8) | {
        "cluster": {
            "master": ["master:1"],
            "ps": free_addresses(2),
            "worker": [f"worker{i}:1" for i in range(workers)],
        },
        "data": {"train": f"{data}/train.npz", "eval": f"{data}/eval.npz"},
        "elastic": {"sparse": how != "dense"},
        "train": {"batch_size": 64, "steps": budget, "threads": 1, "seed": seed},
    }
    names = [f"worker-{i}" for i in range(workers)]
    with Job(programs, config) as job:
        for name in ["ps-0", "ps-1", *names]:
            job.start(name)
        wait_for("the workers' data", lambda: all("training on" in job.log(n) for n in names))
        job.start("master-0")
        if how == "rows, a server killed":
            status: Command = [programs / "easgd", "status", job.run_dir, "--json"]
            wait_for("the job to open", (job.run_dir / "servers.json").exists)
            while (steps := figures(status)["steps"]) < budget / 3:
                time.sleep(0.01)
            job.kill("ps-1")
            job.start("ps-1")
            if steps >= budget:
                raise RuntimeError("the job was over before its server was killed")
        loss = job.finish()["eval"]["loss"]
        command: Command = [
            programs / "easgd",
            "eval",
            job.run_dir,
            job.folder / "job.json",
            "--json",
        ]
        return loss, figures([*command, f"--set=data.eval={data}/rare.npz"])["loss"]


def zipf(programs: Path, folder: Path) -> bool:
    print("Held-out log-loss on Zipf ids, mean of three seeds:       all    rare ids")
    write_clicks(folder, 100_000, 1_000_000)

    def mean(workers: int, how: str) -> list[float]:
        runs = [zipf_job(programs, folder, workers, how, seed) for seed in SEEDS]
        means = [statistics.mean(each) for each in zip(*runs, strict=True)]
        print(f"  {workers:>2} workers, {how:<40}{means[0]:7.4f} {means[1]:7.4f}", flush=True)
        return means

    mean(1, "rows")
    met = True
    for workers in (8, 32):
        dense = mean(workers, "dense")
        for how in ("rows", "rows, a server killed"):
            met &= all(own <= theirs for own, theirs in zip(mean(workers, how), dense, strict=True))
    return verdict("target no worse than dense exchange, in either column", met)


def rows(programs: Path, folder: Path) -> bool:
    """Uniform ids, so that no row is in the cache and few are touched twice."""
    commands: dict[str, Command] = {}
    shares = []
    for count in (1_000_000, 10_000_000):
        ids = np.random.default_rng(0).integers(0, count, (500_000, FIELDS), dtype="i4")
        np.savez(folder / f"{count}.npz", x=ids, y=ids[:, 0] % 2)
        config = folder / f"{count}.json"
        train = {"batch_size": 128, "steps": 2000, "threads": 1, "device": "/cpu:0"}
        config.write_text(
            json.dumps(click_model(count, 16) | {"data": {"train": f"{count}.npz"}, "train": train})
        )
        commands[f"{count:,} rows"] = [
            programs / "easgd",
            "bench",
            "step",
            config,
            "--repeats=3000",
            "--json",
        ]
        run = folder / f"run-{count}"
        subprocess.run(
            [programs / "easgd", "train", config, f"--run-dir={run}"],
            check=True,
            capture_output=True,
        )
        summary = json.loads((run / "summary.json").read_text())
        shares.append(summary["exchange_bytes"] / summary["exchanges"] / (2 * 4 * 16 * count))
    small, large = race("One step with a table of 16 floats a row, batch 128", commands).values()
    print(
        f"  {large / small:.2f}x the time; "
        f"{100 * shares[0]:.3f}% and {100 * shares[1]:.3f}% of the dense bytes"
    )
    return verdict("target under 1.3x, and under 1%", large < 1.3 * small and max(shares) < 0.01)


def stream(programs: Path, folder: Path) -> bool:
    print("A lone worker's peak memory over one epoch of a streamed CSV file")
    peaks = []
    block = "".join(f"{i / 7:.3f},{i % 13},user{i},{i % 2}\n" for i in range(100_000))
    for count in (3_000_000, 30_000_000):
        with (folder / "rows.csv").open("w") as file:
            file.writelines(["a,b,user,y\n", *[block] * (count // 100_000)])
        config: dict[str, Any] = click_model(100_000, 8) | {
            "data": {"train": "rows.csv", "label": "y", "stream": True},
            "train": {"batch_size": 512, "epochs": 1, "threads": 1, "device": "/cpu:0"},
        }
        config["model"]["layers"][0]["input"] = "user"
        config["model"]["layers"].insert(1, {"type": "concat", "inputs": ["numeric", "table"]})
        (folder / "job.json").write_text(json.dumps(config))
        worker = subprocess.Popen(
            [programs / "easgd-worker", "job.json", f"--run-dir={count}", "--quiet"], cwd=folder
        )
        _, status, usage = os.wait4(worker.pid, 0)
        if status != 0:
            raise RuntimeError("the worker failed")
        peaks.append(usage.ru_maxrss / 1024)
        speed = json.loads((folder / f"{count}/summary.json").read_text())["samples_per_second"]
        print(f"  {count:>10,} rows: {peaks[-1]:.1f} MiB, at {speed:,.0f} rows/s", flush=True)
    return verdict("target no more, within 2%", peaks[1] <= 1.02 * peaks[0])


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (stream, rows, zipf)}
    results = []
    for name in sys.argv[2:] or benchmarks:
        with tempfile.TemporaryDirectory(prefix="easgd-bench-") as scratch:
            results.append(benchmarks[name](Path(sys.argv[1]).resolve(), Path(scratch)))
    sys.exit(0 if all(results) else 1)
