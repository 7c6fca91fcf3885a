"""The peak memory of each kind of task, against what `easgd plan` says."""

import os
from pathlib import Path

import make_clicks
import numpy as np
from racing import verdict

from clicks.jobs import Config, plan, shipped, train

SERVERS, WORKERS, COLUMNS, WIDTH, MIB = 4, 2, 26, 16, 2**20
IDS = int(float(os.environ.get("BENCH_IDS", "5e7")))
HASHED_ROWS = 4_000_000


def write_new_ids(path: Path, rows: int) -> None:
    """Clicks in which no id comes twice."""
    with path.open("wb") as file:
        for first in range(0, rows, 50_000):
            labels, counts, ids = make_clicks.draw(min(50_000, rows - first), first)
            ids[:] = first + np.arange(len(ids), dtype=np.uint64)[:, None]
            file.write(make_clicks.as_text(labels, counts, ids | np.uint64(0xA << 28)))


def job(folder: Path, rows: int, **table: int) -> Config:
    folder.mkdir()
    write_new_ids(folder / "train.tsv", rows)
    make_clicks.write(folder / "eval.tsv", 10_000, 0)
    config = shipped("clicks_dcn_v2", folder, samples=rows, stream=True)
    factors, features = config["model"]["layers"][:2]
    config["model"]["layers"] = [factors | table, features, {"type": "dense", "units": 1}]
    config["data"]["normalize"] = {"mean": 1.8, "std": 1}
    config["train"] |= {"batch_size": 512, "threads": 1}
    del config["optimizer"]["variables"]
    return config


def peaks(programs: Path, config: Config, folder: Path) -> tuple[dict[str, int], int, bool]:
    """Each kind's largest, the servers' rows, and whether the plan was near."""
    planned = plan(programs, config, folder, SERVERS, WORKERS)["memory"]
    summary = train(programs, config, SERVERS, WORKERS)
    measured = {
        "worker": max(each["peak_resident_bytes"] for each in summary["workers"][1:]),
        "chief": summary["chief_peak_resident_bytes"],
        "server": max(each["peak_resident_bytes"] for each in summary["shards"]),
    }
    is_near = True
    for kind, peak in measured.items():
        claim = f"{kind}: {peak / MIB:.0f} MiB, and {planned[kind] / MIB:.0f} planned"
        is_near &= verdict(claim, abs(planned[kind] / peak - 1) <= 0.15)
    return measured, sum(each.get("rows", 0) for each in summary["shards"]), is_near


def measure(programs: Path, scratch: Path) -> bool:
    print(f"A hashed table of {HASHED_ROWS:,} rows")
    hashed = job(scratch / "hashed", HASHED_ROWS // 10, buckets=HASHED_ROWS)
    *_, met = peaks(programs, hashed, scratch)

    print(f"A server table of {IDS:,} ids")
    config = job(scratch / "exact", -(-IDS // COLUMNS))
    measured, rows, is_near = peaks(programs, config, scratch)
    met &= is_near & verdict(f"the servers have {rows:,} rows", rows >= IDS)
    largest = max(measured["worker"], measured["chief"])
    met &= verdict("no worker or chief is above 256 MiB", largest <= 256 * MIB)
    # A row and Adagrad's accumulator, each with its copy.
    ratio = SERVERS * measured["server"] / (rows * WIDTH * 4 * 2 * 2)
    return met & verdict(f"servers take {ratio:.2f} times rows, state and copies", ratio <= 1.3)
