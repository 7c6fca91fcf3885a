"""Samples a second of clicks_deepfm, against TorchRec and TensorFlow's parameter servers."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from racing import at_least, figures, show
from tasks import free_addresses

from clicks.jobs import clicks_in, shipped, train

SAMPLES, ROUNDS = 400_000, 3


def of_easgd(programs: Path, data: Path, batch: int, servers: int, workers: int) -> float:
    config = shipped("clicks_deepfm", data, eval=None)
    # As the rivals have it: Adagrad for all, and no linear term of the counts.
    del config["optimizer"]["variables"]
    config["model"]["layers"][-2:] = [{"type": "add", "inputs": ["deep", "pairs", "wide"]}]
    config["train"] |= {"batch_size": batch, "threads": 1}
    return float(train(programs, config, servers, workers)["samples_per_second"])


def of_torchrec(batch: int, ranks: int) -> float:
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    program = ["-m", "clicks.with_torchrec", str(SAMPLES), str(batch), str(2 // ranks)]
    command = [os.environ["TORCHREC_PYTHON"], *launcher, f"--nproc-per-node={ranks}", *program]
    return float(figures([*command])["samples_per_second"])


def of_tensorflow(batch: int) -> float:
    chief, server, *workers = free_addresses(4)
    cluster = {"chief": [chief], "ps": [server], "worker": workers}
    command = [sys.executable, "-m", "clicks.with_tensorflow", str(SAMPLES), str(batch)]

    def start(job: str, index: int) -> subprocess.Popen[str]:
        role = json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
        env = os.environ | {"TF_CONFIG": role, "GRPC_FAIL_FAST": "use_caller"}
        return subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        )

    tasks = [start(job, index) for job in cluster for index in range(len(cluster[job]))]
    try:
        return float(json.loads(tasks[0].communicate(timeout=600)[0])["samples_per_second"])
    finally:
        for task in tasks:
            task.kill()
            task.wait()


def race(programs: Path, scratch: Path) -> bool:
    data, met = clicks_in(scratch, SAMPLES), True
    rivals: dict[str, Callable[[int], float]] = {
        "easgd, 1 server and 2 workers": lambda batch: of_easgd(programs, data, batch, 1, 2),
        "easgd, 2 servers and 2 workers": lambda batch: of_easgd(programs, data, batch, 2, 2),
        "TorchRec, 1 rank of 2 threads": lambda batch: of_torchrec(batch, 1),
        "TorchRec, 2 ranks": lambda batch: of_torchrec(batch, 2),
        "TensorFlow, 1 server and 2 workers": of_tensorflow,
    }
    for batch in (128, 1024):
        rates: dict[str, list[float]] = {name: [] for name in rivals}
        for _ in range(ROUNDS):
            for name, run in rivals.items():
                rates[name].append(run(batch))
        ours, _, *torchrec, tensorflow = show(f"Batch {batch}", rates, "samples/s", 0).values()
        met &= at_least(ours / max(torchrec), "TorchRec's samples a second", 2)
        met &= at_least(ours / tensorflow, "TensorFlow's", 5)
    return met
