"""Runs easgd and its peers in turn, and prints each figure beside its target.

Usage: compare.py BIN_DIR. It exits 1 if a target is missed.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROUNDS = 7

Command = list[str | Path]


def figures(command: Command) -> Any:
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def race(title: str, commands: dict[str, Command]) -> dict[str, float]:
    """Each command's median over rounds of taking turns, so that all meet the same noise."""
    rounds = [
        {name: figures(command)["median_ms"] for name, command in commands.items()}
        for _ in range(ROUNDS)
    ]
    print(title)
    medians = {}
    for name in commands:
        times = [each[name] for each in rounds]
        medians[name] = statistics.median(times)
        print(f"  {name:<42}{medians[name]:7.2f} ms  ({min(times):.2f} to {max(times):.2f})")
    return medians


def verdict(claim: str, met: bool) -> bool:
    print(f"  {claim}: {'met' if met else 'MISSED'}\n", flush=True)
    return met


def exchange(programs: Path) -> bool:
    size: Command = ["--mib=64", "--repeats=15", "--json"]
    commands: dict[str, Command] = {"easgd": [programs / "easgd", "bench", "exchange", *size]}
    for chunks, in_flight in ((4, 2), (4, 8), (1, 4)):
        commands[f"plain sockets, {1024 // chunks} KiB x {in_flight} in flight"] = [
            programs / "plain-sockets",
            *size,
            f"--chunks-a-mib={chunks}",
            f"--in-flight={in_flight}",
        ]
    medians = race("One exchange of 64 MiB over loopback TCP", commands)
    ratio = medians.pop("easgd") / min(medians.values())
    return verdict(f"{ratio:.2f}x the best plain sockets; target at most 1.3x", ratio <= 1.3)


def step(programs: Path) -> bool:
    config = HERE.parent / "configs" / "fashion_mlp.yaml"
    peer: Command = [sys.executable, HERE / "torch_step.py"]
    name = f"PyTorch {figures(peer)['version']} eager, fused"
    settings = ["--set=train.threads=1", "--set=train.device=/cpu:0", "--json"]
    medians = race(
        "One step of the MLP: batch 128, Adagrad, float32, one thread",
        {"easgd": [programs / "easgd", "bench", "step", config, *settings], name: peer},
    )
    ratio = medians[name] / medians["easgd"]
    return verdict(f"{ratio:.2f}x as fast as PyTorch; target at least 2x", ratio >= 2)


def memory(programs: Path) -> bool:
    print("A server's peak resident memory")
    met = True
    for mib, workers in ((512, 2), (32, 100)):
        load = [f"--mib={mib}", f"--workers={workers}", "--repeats=3", "--json"]
        peak = figures([programs / "easgd", "bench", "exchange", *load])["server_peak_mib"]
        limit = 1.25 * mib + 128
        print(f"  shard of {mib} MiB, {workers} clients at once: {peak:.0f} MiB of {limit:.0f}")
        met = met and 0 < peak < limit
    return verdict("target under 1.25x the shard plus 128 MiB", met)


if __name__ == "__main__":
    sys.exit(0 if all([each(Path(sys.argv[1])) for each in (exchange, step, memory)]) else 1)
