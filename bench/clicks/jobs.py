"""Runs the shipped click models."""

import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any

import make_clicks
import yaml
from tasks import Job, free_addresses, wait_for

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
Config = dict[str, Any]


def clicks_in(scratch: Path, rows: int, parts: int = 1) -> Path:
    folder = scratch / f"clicks-{rows}-{parts}"
    folder.mkdir(exist_ok=True)
    for part in range(parts):
        name = "train.tsv" if parts == 1 else f"train-{part:03}.tsv"
        make_clicks.write(folder / name, rows // parts, part + 1)
    make_clicks.write(folder / "eval.tsv", 100_000, 0)
    return folder


def shipped(name: str, folder: Path, **data: object) -> Config:
    """A config, with the files of the same names in `folder`."""
    config: Config = yaml.safe_load((CONFIGS / f"{name}.yaml").read_text())
    for split in ("train", "eval"):
        config["data"][split] = str(folder / Path(config["data"][split]).name)
    config["data"] |= data
    return config


def train(programs: Path, config: Config, servers: int, workers: int, kills: bool = False) -> Any:
    """Gives the summary. With `kills`, a server and a tenth of the workers die along the way.

    The server comes back, as under a scheduler. The chief comes last, so that all start together.
    """
    names = [f"worker-{index}" for index in range(workers)]
    cluster = {
        "chief": ["chief:1"],
        "ps": free_addresses(servers),
        "worker": [f"{name}:1" for name in names],
    }
    config = config | {"cluster": cluster, "metrics": {"summary_every_seconds": 1}}
    config["network"] = {"linger_seconds": 2}  # A restarted server would wait for dead workers.
    with Job(programs, config) as job:
        for name in [f"ps-{index}" for index in range(servers)] + names:
            job.start(name)
        wait_for("the workers' data", lambda: all("training on" in job.log(w) for w in names))
        job.start("chief-0")
        if kills:
            _kill_some(job, config, names)
        return job.finish()


def _kill_some(job: Job, config: Config, workers: list[str]) -> None:
    chance = random.Random(config["train"].get("seed", 1))
    steps = config["data"]["samples"] / config["train"]["batch_size"]
    wait_for("a quarter of the steps", lambda: job.steps() > steps / 4)
    server = f"ps-{chance.randrange(len(config['cluster']['ps']))}"
    for name in [server, *chance.sample(workers, len(workers) // 10)]:
        job.kill(name)
        del job.tasks[name]
    if job.steps() > 0.9 * steps:
        raise RuntimeError("the job was nearly over before anything was killed")
    time.sleep(1)
    job.start(server)


def plan(programs: Path, config: Config, folder: Path, servers: int, workers: int) -> Any:
    (folder / "planned.json").write_text(json.dumps(config))
    size = [f"--ps={servers}", f"--workers={workers}"]
    command = [str(programs / "easgd"), "plan", str(folder / "planned.json"), "--json", *size]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
