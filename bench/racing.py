"""Runs rivals in turn, prints their figures, and appends them to the file `BENCH_JSON` names."""

import json
import os
import statistics
import subprocess
from pathlib import Path
from typing import Any

Command = list[str | Path]


def record(**entry: object) -> None:
    if path := os.environ.get("BENCH_JSON"):
        with open(path, "a") as file:
            print(json.dumps(entry), file=file)


def figures(command: Command) -> Any:
    """The JSON that it prints last."""
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode != 0:  # Otherwise the peers' chatter would bury the results.
        raise RuntimeError(f"{command} exited with {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout[done.stdout.rindex("{") :])


def show(
    title: str, samples: dict[str, list[float]], unit: str, digits: int = 2
) -> dict[str, float]:
    """Gives each rival's median."""
    print(title)
    medians = {name: statistics.median(each) for name, each in samples.items()}
    for name, each in samples.items():
        middle, least, most = (f"{x:.{digits}f}" for x in (medians[name], min(each), max(each)))
        print(f"  {name:<46}{middle:>8} {unit}  ({least} to {most})")
        finite = [value if value < float("inf") else None for value in (medians[name], *each)]
        record(work=title, rival=name, unit=unit, median=finite[0], samples=finite[1:])
    return medians


def race(title: str, commands: dict[str, Command], rounds: int = 7) -> dict[str, float]:
    """Each command's median over rounds of taking turns, so that all meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            times[name].append(figures(command)["median_ms"])
    return show(title, times, "ms")


def verdict(claim: str, met: bool) -> bool:
    print(f"  {claim}: {'met' if met else 'MISSED'}", flush=True)
    record(claim=claim, met=met)
    return met


def at_least(ratio: float, what: str, target: float) -> bool:
    record(ratio=ratio if ratio < float("inf") else None, of=what, at_least=target)
    return verdict(f"{ratio:.3f}x {what}; target at least {target}x", ratio >= target)


def at_most(ratio: float, what: str, target: float) -> bool:
    record(ratio=ratio, of=what, at_most=target)
    return verdict(f"{ratio:.3f}x {what}; target at most {target}x", ratio <= target)
