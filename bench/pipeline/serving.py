"""`easgd serve` against ONNX Runtime behind FastAPI, and how soon it has a new checkpoint."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from racing import at_least, at_most, figures, show, verdict
from tasks import wait_for

from pipeline.running import ask, cost_of, server

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex "
    "capital_gain capital_loss hours_per_week native_country"
)
WRK_SCRIPT = """
wrk.method, wrk.body = "POST", io.open(os.getenv("BODY")):read("*a")
function done(all, latency)
  local errors = all.errors
  print(string.format('{"rate": %f, "p99": %f, "failed": %d}', 1e6 * all.requests / all.duration,
    latency:percentile(99) / 1000, errors.connect + errors.read + errors.status + errors.timeout))
end
"""


def load(
    scratch: Path, port: int, body: str, connections: int, seconds: int = 4
) -> dict[str, float]:
    (scratch / "body.json").write_text(body)
    (scratch / "post.lua").write_text(WRK_SCRIPT)
    command: list[str | Path] = [
        "env",
        f"BODY={scratch}/body.json",
        "wrk",
        "-t1",
        f"-c{connections}",
    ]
    command += [f"-d{seconds}", f"-s{scratch}/post.lua", f"http://127.0.0.1:{port}/predict"]
    found: dict[str, float] = figures(command)
    if found["failed"]:
        raise RuntimeError(f"{found['failed']} requests failed")
    return found


def compare(scratch: Path, ports: dict[str, int], rows: list[dict[str, object]]) -> bool:
    odds = [
        [each["probabilities"][1] for each in json.loads(ask(port, "/predict", json.dumps(rows)))]
        for port in ports.values()
    ]
    if max(max(each) - min(each) for each in zip(*odds, strict=True)) > 1e-4:
        raise RuntimeError("the rivals do not predict the same")
    met = True
    for count, connections in [(1, 1), (1, 32), (len(rows), 4)]:
        body = json.dumps(rows if count > 1 else rows[0])
        runs = [
            {name: load(scratch, port, body, connections) for name, port in ports.items()}
            for _ in range(3)
        ]
        title = f"{count} rows a request, on {connections} connections"
        (rate, *rates), (p99, *others) = (
            show(
                title,
                {name: [factor * run[name][key] for run in runs] for name in ports},
                unit,
                digits,
            ).values()
            for key, factor, unit, digits in [
                ("rate", count, "rows/s", 0),
                ("p99", 1, "ms at p99", 2),
            ]
        )
        if count > 1:
            met &= verdict("at least 100,000 rows a second", rate >= 100_000)
        else:
            met &= at_least(rate / max(rates), "the rival's rate", 1)
            met &= at_most(p99 / min(others), "the rival's p99", 1)
    return met


def follow(easgd: Path, train: list[str | Path], scratch: Path, row: dict[str, object]) -> bool:
    """Under load, while the job trains on the same cores."""
    run = scratch / "live"
    endless = ["--set=train.epochs=1e6", "--set=checkpoint.every_seconds=2.3"]
    job = subprocess.Popen([*train, f"--run-dir={run}", *endless], stdout=subprocess.DEVNULL)
    delays = []
    try:
        wait_for("a checkpoint", lambda: list(run.glob("checkpoints/*/manifest.json")))
        with server([easgd, "serve", run]) as (port, _), ThreadPoolExecutor() as pool:
            loading = pool.submit(load, scratch, port, json.dumps(row), 8, 20)
            seen: set[str] = set()
            while not loading.done():
                name = json.loads(ask(port, "/model"))["name"]
                if seen and name not in seen:
                    delays.append(time.time() - (scratch / name / "manifest.json").stat().st_mtime)
                seen.add(name)
                time.sleep(0.02)
            loading.result()
    finally:
        job.send_signal(signal.SIGTERM)
        job.wait()
    show("From a checkpoint until it is served, with no failed request", {"easgd": delays}, "s")
    return verdict("every one is live within 5 s", max(delays) <= 5)


def race(easgd: Path, scratch: Path) -> bool:
    if "CENSUS" not in os.environ:
        print("serving is skipped: CENSUS must name Census Income's adult.data")
        return True
    lines = Path(os.environ["CENSUS"]).read_text().splitlines()
    cells = [line.split(", ") for line in lines if line and "?" not in line][:1000]
    rows: list[dict[str, object]] = [
        {
            name: int(cell) if cell.isdigit() else cell
            for name, cell in zip(COLUMNS.split(), each, strict=False)
        }
        for each in cells
    ]
    train: list[str | Path] = [easgd, "train", CONFIGS / "census_wide_deep.yaml", "--workers=1"]
    train += [
        f"--set=data.train={os.environ['CENSUS']}",
        "--set=data.eval=null",
        "--set=train.threads=1",
    ]
    cost_of([*train, f"--run-dir={scratch}/run"])
    model = scratch / "run/model.safetensors"
    uvicorn = [sys.executable, "-m", "uvicorn", "pipeline.with_onnx:app", "--log-level=warning"]
    with (
        server([easgd, "serve", model]) as ours,
        server(uvicorn, MODEL=str(model)) as one,
        server([*uvicorn, "--workers=2"], MODEL=str(model)) as two,
    ):
        ports = {
            "easgd": ours[0],
            "ONNX Runtime, 1 process": one[0],
            "ONNX Runtime, 2 processes": two[0],
        }
        met = compare(scratch, ports, rows)
    return follow(easgd, train, scratch, rows[0]) and met
