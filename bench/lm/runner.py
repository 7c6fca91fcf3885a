"""Carries one run out, with each process on a host of its own, and scores it."""

import itertools
import json
import math
import multiprocessing
import os
import signal
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import byte_lm
import torch

from lm import methods, network, trainer
from lm.methods import SECONDS_DOWN, Place, Run
from lm.scripts import bench

FORK = multiprocessing.get_context("fork")
"""Children inherit PyTorch and the text, which would take each of them seconds to load."""
SECONDS_BETWEEN_PREEMPTIONS = 9
LONGEST_RUN = 900


class Result(TypedDict):
    loss: float
    seconds: float
    seconds_to_target: float | None
    sent: float
    received: float
    """Bytes, for the mean worker, from start to exit."""
    speed: float
    """The share of their time in which the workers that were never killed took steps."""
    stall: float
    """The largest that easgd reports."""
    synchronizations: int


class Processes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.by_name: dict[str, Any] = {}

    def start(self, name: str, host: network.Host, work: Callable[[], object]) -> None:
        def main() -> None:
            os.setpgid(0, 0)
            log = os.open(self._folder / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            for stream in (1, 2):
                os.dup2(log, stream)
            host.enter()
            try:
                work()
            except Exception:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)  # Some peers' helpers never stop by themselves.

        sys.stdout.flush()
        self.by_name[name] = FORK.Process(target=main)
        self.by_name[name].start()

    def kill(self, name: str) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.by_name[name].pid, signal.SIGKILL)
        self.by_name.pop(name).join()

    def check(self) -> None:
        for name, process in self.by_name.items():
            if process.exitcode:
                log = (self._folder / f"{name}.log").read_text()
                raise RuntimeError(f"{name} exited with {process.exitcode}:\n{log[-4000:]}")


class Runner:
    """With `kept`, results go to that file, and a run that is already there is not repeated."""

    def __init__(self, programs: Path, kept: Path | None) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        self._programs, self._kept = programs.resolve(), kept
        self._rows, self._held_out = byte_lm.load_text()
        self._model = byte_lm.Transformer()
        trainer.make_inner(Run("alone"), self._model)  # It imports much, which children inherit.
        methods.import_peers()
        lines = kept.read_text().splitlines() if kept and kept.exists() else []
        self._results: dict[str, Result] = dict(json.loads(line) for line in lines)

    def __call__(self, run: Run) -> Result:
        usual = asdict(Run(""))
        name = " ".join(f"{key}={v}" for key, v in asdict(run).items() if v != usual[key])
        if name not in self._results:
            with (
                tempfile.TemporaryDirectory(prefix="easgd-bench-") as folder,
                network.hosts(run.workers + 1, run.mbit, run.delay) as hosts,
            ):
                self._carry_out(run, hosts, Path(folder))
                self._results[name] = self._score(run, hosts, Path(folder))
            if self._kept:
                with self._kept.open("a") as file:
                    print(json.dumps([name, self._results[name]]), file=file)
            result = self._results[name]
            print(f"    {name}: loss {result['loss']:.4f} in {result['seconds']:.0f} s", flush=True)
        return self._results[name]

    def _carry_out(self, run: Run, hosts: list[network.Host], folder: Path) -> None:
        addresses = [host.address for host in hosts]
        chiefs = Place(None, addresses, folder)
        barrier = FORK.Barrier(run.workers)
        processes = Processes(folder)

        def start(name: str, life: int = 0) -> None:
            job, _, index = name.partition("-")
            place = Place(int(index), addresses, folder) if job == "worker" else chiefs
            work: Callable[[], object] = partial(
                (bench if run.script else trainer).train, run, place, self._rows, life, barrier.wait
            )
            host = -1 if place.rank is None else place.rank
            if job == "ps":
                host = methods.server_hosts(run)[int(index)]
                program = self._programs / "easgd-ps"
                command = [str(program), str(folder / "job.json"), f"--task-index={index}"]
                work = partial(os.execv, program, command)
            elif job == "lighthouse":
                work = partial(methods.serve_lighthouse, run)
            processes.start(name, hosts[host], work)

        workers = [f"worker-{rank}" for rank in range(run.workers)]
        others = ["lighthouse"] if run.method == "torchft" else []
        if methods.METHODS[run.method] is methods.ours:
            (folder / "job.json").write_text(json.dumps(methods.job_config(run, chiefs)))
            others = ["chief", *(f"ps-{i}" for i in range(len(methods.server_hosts(run))))]
        victims = itertools.cycle(["worker-0", f"ps-{run.seed % 2}", "chief"])
        interval, most_kills = run.kill_seconds, math.inf
        if run.preemptions:
            victims = itertools.cycle(workers[:-1])  # The last one keeps the time.
            interval, most_kills = SECONDS_BETWEEN_PREEMPTIONS, run.preemptions
        began_at = time.monotonic()
        try:
            for name in others + workers:
                start(name)
            kills = 0
            awaited = workers + [name for name in others if name == "chief"]
            while any(processes.by_name[name].is_alive() for name in awaited):
                time.sleep(0.1)
                processes.check()
                seconds = time.monotonic() - began_at
                if seconds > LONGEST_RUN:
                    raise TimeoutError(f"{run} has not ended")
                if interval and kills < most_kills and seconds > (kills + 1) * interval:
                    kills += 1
                    processes.kill(victim := next(victims))
                    time.sleep(SECONDS_DOWN)
                    start(victim, kills)
            processes.check()
        finally:
            for name in list(processes.by_name):
                processes.kill(name)

    @torch.no_grad()
    def _loss(self, weights: torch.Tensor) -> float:
        torch.nn.utils.vector_to_parameters(weights, self._model.parameters())
        return statistics.fmean(self._model(rows).item() for rows in self._held_out.split(32))

    def _seconds_to(self, target: float, history: list[tuple[float, torch.Tensor]]) -> float | None:
        """From when on the loss stays at the target or below, with a line between two scores."""
        later = None
        for seconds, weights in reversed(history):
            loss = self._loss(weights)
            if loss > target:
                return later and seconds + (later[0] - seconds) * (loss - target) / (
                    loss - later[1]
                )
            later = (seconds, loss)
        return later and later[0]

    def _score(self, run: Run, hosts: list[network.Host], folder: Path) -> Result:
        records = [torch.load(path) for path in sorted(folder.glob("*.0.pt"))]
        # Only hivemind's replicas end apart, and their mean is the best of them.
        weights = torch.stack([record["weights"] for record in records]).mean(0)
        seconds = max(record["seconds"] for record in records)
        history = [*max((record["history"] for record in records), key=len), (seconds, weights)]
        sent, received = zip(*(host.traffic() for host in hosts[:-1]), strict=True)
        summary = folder / "run" / "summary.json"
        rows = json.loads(summary.read_text())["workers"] if summary.exists() else []
        return {
            "loss": self._loss(weights),
            "seconds": seconds,
            "seconds_to_target": self._seconds_to(run.target, history) if run.target else None,
            "sent": statistics.mean(sent),
            "received": statistics.mean(received),
            "speed": statistics.mean(record["speed"] for record in records),
            "stall": max((row["stall_fraction"] for row in rows), default=0),
            "synchronizations": records[-1]["synchronizations"],
        }
