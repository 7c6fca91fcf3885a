"""How time and memory grow when one dimension of an input grows tenfold."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from racing import record, verdict

from pipeline.running import ask, cost_of, server

Cost = tuple[float, float]
DENSE = {"type": "dense", "units": 2}
REST = {"optimizer": {"name": "sgd", "learning_rate": 0.1}, "train": {"steps": 2, "batch_size": 2}}


class Inputs:
    def __init__(self, easgd: Path, scratch: Path) -> None:
        self.easgd, self.scratch, self.runs = easgd, scratch, 0

    def train(self, layers: list[Any], **data: object) -> Cost:
        self.runs += 1
        config = self.scratch / "job.json"
        data = {"train": "a.csv", "label": "y"} | data
        config.write_text(json.dumps({"model": {"layers": layers}, "data": data} | REST))
        worker = self.easgd.with_name("easgd-worker")
        return cost_of([worker, config, f"--run-dir={self.scratch}/{self.runs}"])

    def table(self, columns: int, cell: str = "") -> list[str]:
        names = [f"c{i}" for i in range(columns)]
        rows = [[*names, "y"], *([f"{cell}{y}"] * columns + [str(y)] for y in range(2))]
        (self.scratch / "a.csv").write_text("\n".join(map(",".join, rows)))
        return names

    def numeric_columns(self, count: int) -> Cost:
        self.table(count)
        return self.train([DENSE])

    def categorical_columns(self, count: int) -> Cost:
        names = [name.upper() for name in self.table(count, "k")]
        return self.train([{"type": "embedding_bag", "inputs": names, "buckets": 7, "dim": 2}])

    def layers(self, count: int) -> Cost:
        self.table(2)
        return self.train([DENSE] * count)

    def classes(self, count: int) -> Cost:
        (self.scratch / "a.csv").write_text("x,y\n" + "".join(f"1,k{i}\n" for i in range(count)))
        return self.train([DENSE | {"units": count}])

    def files(self, count: int) -> Cost:
        folder = self.scratch / f"parts-{count}"
        folder.mkdir(exist_ok=True)
        for part in range(count):
            (folder / f"{part}.csv").write_text("x,y\n1,0\n2,1\n")
        return self.train([DENSE], train=str(folder))

    def config(self, line: str, count: int) -> Cost:
        """It is read whole, and then refused for its unknown key."""
        lines = "".join(line.format(i) for i in range(count))
        (self.scratch / "job.yaml").write_text(f"script:\n  first: &a [1, 2]\n{lines}")
        return cost_of([self.easgd, "plan", self.scratch / "job.yaml"], code=2)

    def request(self, make: Callable[[int], tuple[object, int]], count: int) -> Cost:
        self.numeric_columns(2)
        body, headers = make(count)
        text, more = json.dumps(body), {f"h{i}": "x" for i in range(headers)}
        with server([self.easgd, "serve", self.scratch / str(self.runs)]) as (port, process):
            began = time.perf_counter()
            if not all(ask(port, "/predict", text, more) for _ in range(5)):
                raise RuntimeError("a request was refused")
            seconds = (time.perf_counter() - began) / 5
            status = Path(f"/proc/{process}/status").read_text()
        return seconds, int(status.split("VmHWM:")[1].split()[0]) / 1024


def measure(easgd: Path, scratch: Path) -> bool:
    inputs, row = Inputs(easgd, scratch), {"c0": 1, "c1": 2}
    dimensions: dict[str, tuple[Callable[[int], Cost], int]] = {
        "numeric columns": (inputs.numeric_columns, 2000),
        "categorical columns": (inputs.categorical_columns, 2000),
        "layers": (inputs.layers, 400),
        "classes": (inputs.classes, 3000),
        "files": (inputs.files, 2000),
        "keys of a config": (partial(inputs.config, "  k{}: a\n"), 20_000),
        "aliases": (partial(inputs.config, "  k{}: *a\n"), 8000),
        "rows of JSON": (partial(inputs.request, lambda n: ([row] * n, 0)), 10_000),
        "keys of JSON": (
            partial(inputs.request, lambda n: (row | {f"k{i}": 1 for i in range(n)}, 0)),
            20_000,
        ),
        "headers": (partial(inputs.request, lambda n: (row, n)), 20),
    }
    met = True
    for name, (cost, count) in dimensions.items():
        (seconds, mib), (more_seconds, more_mib) = (
            min(cost(n) for _ in range(3)) for n in (count, 10 * count)
        )
        record(work=name, count=count, seconds=[seconds, more_seconds], mib=[mib, more_mib])
        claim = (
            f"{count} and {10 * count} {name}: {seconds:.3f} and {more_seconds:.3f} s, "
            f"{mib:.0f} and {more_mib:.0f} MiB"
        )
        met &= verdict(claim, more_seconds <= 15 * seconds and more_mib <= 10 * mib)
    return met
