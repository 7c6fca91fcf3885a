"""Rows a second from Parquet and from CSV, through a model that costs next to nothing."""

import json
import os
from pathlib import Path
from typing import Any

import make_clicks
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from racing import at_least, show

from pipeline.running import cost_of

ROWS = 500_000
COUNTS, IDS = [f"i{i}" for i in range(1, 14)], [f"c{i}" for i in range(1, 27)]


def compare(easgd: Path, folder: Path, table: pa.Table, layers: list[Any], **kinds: object) -> bool:
    folder.mkdir()
    pa.csv.write_csv(table, folder / "a.csv", pa.csv.WriteOptions(quoting_style="none"))
    pq.write_table(table, folder / "a.parquet", row_group_size=100_000)
    config = {
        "model": {"layers": [*layers, {"type": "dense", "units": 2}]},
        "data": {"train": "a.csv", "label": "clicked"} | kinds,
        "optimizer": {"name": "sgd", "learning_rate": 0.01},
        "train": {"steps": 10},
    }
    job = folder / "job.json"
    job.write_text(json.dumps(config))
    cost_of([easgd, "train", job, "--workers=1", f"--run-dir={folder}/run"])
    on_one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    rates: dict[str, list[float]] = {"parquet": [], "csv": []}
    for _ in range(7):
        for name, own in rates.items():
            files = [f"--set=data.{key}={folder}/a.{name}" for key in ("train", "eval")]
            seconds, _ = cost_of([*on_one_core, easgd, "eval", folder / "run", job, *files])
            own.append(ROWS / seconds)
    parquet, csv = show(f"Scoring {folder.name} on one core", rates, "rows/s", 0).values()
    return at_least(parquet / csv, "CSV's rows a second", 1)


def race(easgd: Path, scratch: Path) -> bool:
    make_clicks.write(scratch / "a.tsv", ROWS, 1)
    clicks = pa.csv.read_csv(
        scratch / "a.tsv",
        pa.csv.ReadOptions(column_names=["clicked", *COUNTS, *IDS]),
        pa.csv.ParseOptions(delimiter="\t"),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(IDS, pa.string())),
    )
    bag = {"name": "e", "type": "embedding_bag", "inputs": IDS, "buckets": 101, "dim": 1}
    layers = [bag, {"type": "concat", "inputs": ["numeric", "e"]}]
    met = compare(easgd, scratch / "clicks", clicks, layers, numeric=COUNTS, categorical=IDS)
    values = np.random.default_rng(1).standard_normal((39, ROWS), np.float32)
    floats = pa.table({"clicked": clicks["clicked"]} | {f"x{i}": x for i, x in enumerate(values)})
    return compare(easgd, scratch / "floats", floats, []) and met
