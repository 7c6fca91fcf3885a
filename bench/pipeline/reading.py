"""Rows a second from Parquet and from CSV, through a model that costs next to nothing."""

import json
from pathlib import Path

import make_clicks
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from racing import at_least, show

from pipeline.running import cost_of

ROWS = 1_000_000
COUNTS, IDS = [f"i{i}" for i in range(1, 14)], [f"c{i}" for i in range(1, 27)]


def race(easgd: Path, scratch: Path) -> bool:
    make_clicks.write(scratch / "a.tsv", ROWS, 1)
    table = pa.csv.read_csv(
        scratch / "a.tsv",
        pa.csv.ReadOptions(column_names=["clicked", *COUNTS, *IDS]),
        pa.csv.ParseOptions(delimiter="\t"),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(IDS, pa.string())),
    )
    pa.csv.write_csv(table, scratch / "a.csv", pa.csv.WriteOptions(quoting_style="none"))
    pq.write_table(table, scratch / "a.parquet", row_group_size=100_000)
    bag = {"name": "e", "type": "embedding_bag", "inputs": IDS, "buckets": 101, "dim": 1}
    joined = {"type": "concat", "inputs": ["numeric", "e"]}
    config = {
        "model": {"layers": [bag, joined, {"type": "dense", "units": 2}]},
        "data": {"train": "a.csv", "label": "clicked", "numeric": COUNTS, "categorical": IDS},
        "optimizer": {"name": "sgd", "learning_rate": 0.01},
        "train": {"steps": 10},
    }
    job = scratch / "job.json"
    job.write_text(json.dumps(config))
    cost_of([easgd, "train", job, "--workers=1", f"--run-dir={scratch}/run"])
    rates: dict[str, list[float]] = {"parquet": [], "csv": []}
    for _ in range(5):
        for name, own in rates.items():
            files = [f"--set=data.{key}={scratch}/a.{name}" for key in ("train", "eval")]
            own.append(ROWS / cost_of([easgd, "eval", scratch / "run", job, *files])[0])
    parquet, csv = show("Scoring 40 columns", rates, "rows a processor second", 0).values()
    return at_least(parquet / csv, "CSV's rows a second", 1)
