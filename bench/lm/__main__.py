"""Trains one byte-level transformer by every method, on equal tokens, beside each target.

Each rival gets four tuning runs on one seed, and its best settings then run on three others. All
parts together take over two hours on two cores. It exits 1 if a target is missed.
"""

import argparse
import math
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from racing import at_least, at_most, show, verdict

from lm.methods import Run
from lm.runner import Result, Runner
from lm.scripts.bench import lines_changed

TUNING_SEED, SEEDS = 1001, (1, 2, 3)
STEP_SECONDS = 0.07
"""Long enough for eight workers' steps to fit on two cores."""

ALONE, ADAMW, MUON = "one worker, AdamW", "DDP, AdamW", "DDP, Muon"
TORCHFT, STREAMING, HIVEMIND = "torchft DiLoCo", "torchft streaming DiLoCo", "hivemind"
RECIPE = "easgd async_diloco, 2 bits"

_RATES = (0.01, 0.015, 0.02, 0.03)
_DILOCOS = [
    Run("torchft", rate=rate, outer_rate=outer_rate, outer_momentum=momentum)
    for rate, outer_rate, momentum in (
        (0.015, 0.7, 0.9),
        (0.015, 1.0, 0.5),
        (0.015, 0.8, 0.7),
        (0.025, 0.8, 0.6),
    )
]
CANDIDATES = {
    ALONE: [Run("alone", "adamw", rate, workers=1) for rate in (0.002, 0.003, 0.005, 0.008)],
    ADAMW: [Run("ddp", "adamw", rate) for rate in (0.003, 0.005, 0.007, 0.01)],
    MUON: [Run("ddp", "muon", rate) for rate in _RATES],
    TORCHFT: _DILOCOS,
    STREAMING: [replace(each, fragments=2, delay_steps=1) for each in _DILOCOS],
    HIVEMIND: [Run("hivemind", rate=rate, step_seconds=STEP_SECONDS) for rate in _RATES],
    RECIPE: [
        Run("async_diloco", rate=rate, wire="int2", step_seconds=STEP_SECONDS) for rate in _RATES
    ],
}


def loss(result: Result) -> float:
    return result["loss"]


def seconds_to_target(result: Result) -> float:
    return result["seconds_to_target"] or math.inf


def mebibytes(result: Result) -> float:
    return (result["sent"] + result["received"]) / 2**20


class Races:
    def __init__(self, runner: Runner) -> None:
        self.run = runner
        self.tuned = cache(lambda rival: self.best(CANDIDATES[rival], loss))

    def best(self, candidates: Sequence[Run], figure: Callable[[Result], float]) -> Run:
        return min(candidates, key=lambda each: figure(self.run(replace(each, seed=TUNING_SEED))))

    def show(
        self, title: str, runs: dict[str, Run], figure: Callable[[Result], float], unit: str
    ) -> dict[str, float]:
        """Gives each one's median over the seeds."""
        samples = {
            name: [figure(self.run(replace(run, seed=seed))) for seed in SEEDS]
            for name, run in runs.items()
        }
        return show(title, samples, unit, digits=3 if unit == "nats" else 2)

    def sooner(self, title: str, runs: dict[str, Run]) -> float:
        """How many times sooner the second reaches its target. A first that never does counts with
        its whole run."""
        theirs, ours = self.show(title, runs, seconds_to_target, "s").values()
        whole, _ = self.show("The whole run", runs, lambda each: each["seconds"], "s").values()
        self.show("Its last loss", runs, loss, "nats")
        return min(theirs, whole) / ours

    def blocking(self) -> Run:
        """Our blocking DiLoCo is torchft's arithmetic, so it takes the settings tuned for that."""
        return replace(self.tuned(TORCHFT), method="diloco")

    def target(self) -> float:
        """The loss whose time is raced: 2% above DDP's with AdamW."""
        losses = [loss(self.run(replace(self.tuned(ADAMW), seed=seed))) for seed in SEEDS]
        return round(1.02 * statistics.median(losses), 3)

    def learning(self) -> list[bool]:
        runs = {rival: self.tuned(rival) for rival in CANDIDATES if rival != HIVEMIND}
        runs["easgd async_diloco, 4 bits"] = replace(runs[RECIPE], wire="int4")
        runs["easgd diloco, float32"] = self.blocking()
        losses = self.show("Held-out loss", runs, loss, "nats")
        traffic = self.show("A worker's traffic, both ways", runs, mebibytes, "MiB")
        *_, four_bits, blocking = losses.values()
        return [
            at_most(losses[RECIPE] / losses[ADAMW], "the loss of DDP with AdamW", 1.02),
            at_least(traffic[ADAMW] / traffic[RECIPE], "fewer bytes than DDP", 250),
            at_most(losses[RECIPE] / blocking, "blocking DiLoCo's loss at 2 bits", 1.02),
            at_most(four_bits / blocking, "blocking DiLoCo's loss at 4 bits", 1.01),
        ]

    def hivemind(self) -> list[bool]:
        """It is apart from `learning`, since it takes several times as long."""
        runs = {HIVEMIND: self.tuned(HIVEMIND)}
        self.show("Held-out loss", runs, loss, "nats")
        self.show("A worker's traffic, both ways", runs, mebibytes, "MiB")
        return []

    def scaling(self) -> list[bool]:
        alone, recipe = self.tuned(ALONE), self.tuned(RECIPE)
        fifth = replace(recipe, steps=alone.steps // 5 * recipe.workers)
        runs = {ALONE: alone, "8 workers, each with a fifth of its steps": fifth}
        theirs, ours = self.show("Held-out loss", runs, loss, "nats").values()
        return [at_most(ours / theirs, "one worker's loss", 1)]

    def outer(self) -> list[bool]:
        """Automatic outer momentum against plain averaging, in a short run and in a small job."""
        results = []
        for workers, steps in ((8, 1600), (2, 1600)):
            ours = replace(
                self.tuned(RECIPE),
                workers=workers,
                steps=steps,
                step_seconds=STEP_SECONDS * workers / 8,
            )
            runs = {"plain averaging": replace(ours, outer_momentum=0), "auto": ours}
            title = f"Held-out loss, {workers} workers, {steps} steps in all"
            plain, auto = self.show(title, runs, loss, "nats").values()
            results.append(at_most(auto / plain, "the loss of plain averaging", 1))
        return results

    def waiting(self) -> list[bool]:
        runs = {
            name: replace(run, speeds=(1, 1, 2, 4), step_seconds=0.14, target=self.target())
            for name, run in (("easgd diloco", self.blocking()), (RECIPE, self.tuned(RECIPE)))
        }
        title = f"Time to a loss of {self.target()}, at speeds of 1:1:2:4"
        sooner = self.sooner(title, runs)
        stalls = self.show("The largest stall", runs, lambda each: 100 * each["stall"], "%")
        return [
            at_least(sooner, "sooner than blocking DiLoCo", 1.7),
            verdict("target under 1% stalled", stalls[RECIPE] < 1),
        ]

    def link(self) -> list[bool]:
        def on_slow_link(run: Run) -> Run:
            return replace(run, step_seconds=STEP_SECONDS, mbit=10, delay=0.1, target=self.target())

        theirs = [
            replace(self.tuned(TORCHFT), period=period, delay_steps=delay)
            for period, delay in ((20, 0), (20, 5), (40, 0), (40, 10))
        ]
        ours = [
            replace(self.tuned(RECIPE), period=period, fragments=fragments, shares_hosts=shares)
            for period, fragments, shares in (
                (20, 1, False),
                (20, 3, False),
                (20, 1, True),
                (10, 1, True),
            )
        ]
        runs = {
            name: self.best([on_slow_link(each) for each in candidates], seconds_to_target)
            for name, candidates in (("torchft", theirs), (RECIPE, ours))
        }
        title = f"Time to a loss of {self.target()}, at 10 Mbit/s with 100 ms of delay"
        return [at_least(self.sooner(title, runs), "sooner than torchft", 3)]

    def download(self) -> list[bool]:
        """Its steps are slow enough for 32 workers, and each takes as many."""
        recipe = replace(self.tuned(RECIPE), step_seconds=4 * STEP_SECONDS)
        results = [self.run(replace(recipe, workers=n, steps=200 * n)) for n in (4, 32)]
        few, many = (each["received"] / 2**20 for each in results)
        show("A worker's download in 200 steps", {"4 workers": [few], "32": [many]}, "MiB")
        return [at_most(many / few, "from 4 to 32 workers", 1.05)]

    def deaths(self) -> list[bool]:
        calm = self.tuned(RECIPE)
        runs = {"calm": calm, "a kill every 15 s": replace(calm, kill_seconds=15)}
        before, after = self.show("Held-out loss", runs, loss, "nats").values()
        speeds = self.show("Survivors' time in steps", runs, lambda each: 100 * each["speed"], "%")
        return [
            at_most(after / before, "the loss of a calm run", 1.01),
            at_least(speeds["a kill every 15 s"] / speeds["calm"], "its speed", 0.95),
        ]

    def preemptions(self) -> list[bool]:
        """One script under each rival, in float32, until as many steps have reached the model."""
        small: dict[str, Any] = {
            "workers": 4,
            "steps": 3200,
            "wire": "fp32",
            "step_seconds": STEP_SECONDS,
        }
        ours, theirs = (
            self.best([replace(each, script=script, **small) for each in CANDIDATES[rival]], loss)
            for rival, script in ((RECIPE, "with_easgd"), (TORCHFT, "with_torchft"))
        )
        runs = {
            "easgd, calm": ours,
            "easgd, five kills, state saved every 5 s": replace(
                ours, preemptions=5, checkpoint_seconds=5
            ),
            "easgd, five kills, no state": replace(ours, preemptions=5),
            "torchft, calm": theirs,
            "torchft, five kills": replace(theirs, preemptions=5),
        }
        calm, saved, unsaved, *_ = self.show("Held-out loss", runs, loss, "nats").values()
        self.show("Goodput", runs, lambda each: 100 * each["speed"], "%")
        lines = {each.script: [float(lines_changed(each.script))] for each in (ours, theirs)}
        show("Lines changed", lines, "lines", digits=0)
        return [at_most(each / calm, "the loss of a calm run", 1.01) for each in (saved, unsaved)]


PARTS = (
    "learning",
    "scaling",
    "outer",
    "waiting",
    "link",
    "download",
    "deaths",
    "preemptions",
    "hivemind",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="lm", description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of easgd-ps")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--keep", type=Path, help="a file of results, whose runs are not repeated")
    flags = parser.parse_intermixed_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    if os.geteuid() != 0:
        print("SKIPPED: network namespaces need root")
        return 0
    races = Races(Runner(flags.programs, flags.keep))
    results = [met for part in flags.parts or PARTS for met in getattr(races, part)()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
