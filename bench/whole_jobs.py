"""The time to 87% on Fashion-MNIST, with two workers of one thread each, beside the peers'.

Usage: whole_jobs.py BIN_DIR [loopback] [100mbit]. Each rival's settings are tried on one seed, and
the best is then run on three others. The faster of our two algorithms meets the targets or
misses them. It exits 1 if a target is missed.
"""

import json
import math
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from racing import at_least, show, verdict
from tasks import Job
from testbed import small_model, two_hosts

HERE = Path(__file__).resolve().parent
ELASTIC, DILOCO = "easgd, elastic", "easgd, DiLoCo"
TUNING_SEED, SEEDS = 1001, (1, 2, 3)


class Hosts:
    """Where the two workers run. The peers listen on every interface, so it is never this host."""

    def __init__(self, programs: Path, namespaces: Sequence[str], addresses: Sequence[str]) -> None:
        self.programs, self.addresses = programs, addresses
        named = ["unshare", "--uts", "sh", "-c", 'echo $0 >/proc/sys/kernel/hostname && exec "$@"']
        self.prefixes = [
            ["ip", "netns", "exec", name, *named, address]
            for name, address in zip(namespaces, addresses, strict=True)
        ]
        self.stalls: dict[str, float] = {}

    def first_output(self, tasks: list[tuple[int, list[str], dict[str, str]]]) -> float:
        """Runs each task on its host, until the first of them has its answer."""
        own = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        processes = [
            subprocess.Popen(
                [*self.prefixes[host], sys.executable, *command],
                cwd=HERE,
                env=own | env,
                stdout=subprocess.PIPE,
                text=True,
            )
            for host, command, env in tasks
        ]
        try:
            return float(
                json.loads(next(line for line in processes[0].stdout or [] if line[0] == "{"))[
                    "seconds"
                ]
            )
        finally:
            for process in processes:
                process.kill()
            for process in processes:
                process.communicate()

    def torch(self, setting: str, seed: int, limit: float) -> float:
        flags = [
            *setting.split(),
            f"--first={self.addresses[0]}",
            f"--seed={seed}",
            f"--limit={limit}",
        ]
        env = {"GLOO_SOCKET_IFNAME": "wire", "TORCH_CPP_LOG_LEVEL": "ERROR", "RUST_LOG": "error"}
        return self.first_output(
            [(rank, ["torch_job.py", *flags, f"--rank={rank}"], env) for rank in (0, 1)]
        )

    def tensorflow(self, _setting: str, seed: int, limit: float) -> float:
        near, far = self.addresses
        cluster = {
            "chief": [f"{near}:2221"],
            "ps": [f"{near}:2222"],
            "worker": [f"{near}:2223", f"{far}:2224"],
        }
        tasks = []
        for job, addresses in cluster.items():
            for index in range(len(addresses)):
                config = json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
                env = {
                    "TF_CONFIG": config,
                    "TF_CPP_MIN_LOG_LEVEL": "3",
                    "GRPC_FAIL_FAST": "use_caller",
                }
                tasks.append((index, ["tf_job.py", str(seed), str(limit)], env))
        return self.first_output(tasks)

    def easgd(self, setting: str, seed: int, _limit: float) -> float:
        config = small_model(7000)
        config["model"]["layers"][:1] = [
            {"type": "dense", "units": units, "activation": "relu"} for units in (256, 128)
        ]
        config["train"] |= {"batch_size": 128, "seed": seed}
        config["elastic"] = dict(each.split("=") for each in setting.split())
        config["network"] = {"insecure": True}
        config["metrics"] = {"eval_every_steps": 200, "eval_later": True}
        servers = [f"{address}:{2222 + index}" for index, address in enumerate(self.addresses)]
        config["cluster"] = {"ps": servers, "worker": ["near:1", "far:1"]}
        with Job(self.programs, config) as job:
            for name in ("ps-0", "ps-1", "worker-0", "worker-1"):
                job.start(name, self.prefixes[int(name[-1])])
            stall = max(row["stall_fraction"] for row in job.finish()["workers"])
            lines = map(json.loads, (job.run_dir / "metrics.jsonl").read_text().splitlines())
        self.stalls[setting] = max(self.stalls.get(setting, 0), stall)
        reached = [each for each in lines if each["kind"] == "eval" and each["accuracy"] >= 0.87]
        return min((each["train_seconds"] for each in reached), default=math.inf)


Rival = tuple[Callable[[str, int, float], float], list[str]]


def rivals(hosts: Hosts, is_slow: bool) -> dict[str, Rival]:
    periods = (64, 256) if is_slow else (16, 64)
    outer = ((0.7, 0.9), (0.9, 0.5))
    elastic = [
        f"communication_period={period} wire={'int8' if is_slow else 'fp32'} algorithm={algorithm}"
        for period in ((48, 96) if is_slow else (16, 32))
        for algorithm in ("easgd", "eamsgd momentum=0.5")
    ]
    ours = "communication_period={} algorithm=diloco outer_learning_rate={} outer_momentum={}"
    theirs = "diloco --period={} --outer-rate={} --momentum={}"
    dilocos = [(period, *rates) for period in periods for rates in outer]
    return {
        ELASTIC: (hosts.easgd, elastic),
        DILOCO: (hosts.easgd, [ours.format(*each) for each in dilocos]),
        "PyTorch DDP": (hosts.torch, ["ddp --half" if is_slow else "ddp"]),
        "PyTorch local SGD": (hosts.torch, [f"local_sgd --period={each}" for each in periods]),
        "torchft DiLoCo": (hosts.torch, [theirs.format(*each) for each in dilocos]),
        "TensorFlow 2 servers": (hosts.tensorflow, [""]),
    }


def compare(hosts: Hosts, link: str) -> list[bool]:
    is_slow = link != "loopback"
    best = {}
    for name, (run, settings) in rivals(hosts, is_slow).items():
        trials: dict[str, float] = {}
        for setting in settings if len(settings) > 1 else ():
            trials[setting] = run(setting, TUNING_SEED, min(trials.values(), default=30))
            print(f"  trying {name}, {setting}: {trials[setting]:.2f} s", flush=True)
        best[name] = (run, min(settings, key=lambda each: trials.get(each, 0)))
    times: dict[str, list[float]] = {name: [] for name in best}
    for seed in SEEDS:
        for name, (run, setting) in best.items():
            # One that has run out of time is not tried again. DDP gets longer, for its ratio.
            if math.inf not in times[name]:
                times[name].append(run(setting, seed, 150 if "DDP" in name else 30))
    seconds = show(f"Time to 87%, {link}", times, "s")
    print("  Settings:", "; ".join(setting for _, setting in best.values() if setting))
    own = min(seconds.pop(ELASTIC), seconds.pop(DILOCO))
    ddp, stall = seconds["PyTorch DDP"], hosts.stalls[best[ELASTIC][1]]
    return [
        at_least(ddp / own, "the speed of DDP", 20 if is_slow else 3),
        at_least(min(seconds.values()) / own, "that of the best peer", 2 if is_slow else 1),
        verdict(
            f"an elastic worker stalls for {100 * stall:.2f}% at most; target under 2%",
            stall < 0.02,
        ),
    ]


def main() -> int:
    if os.geteuid() != 0:
        print("SKIPPED: network namespaces need root")
        return 0
    results = []
    for link in sys.argv[2:] or ("loopback", "100mbit"):
        with two_hosts() as (near, far, middle):
            if link == "loopback":
                hosts = Hosts(Path(sys.argv[1]), [near, near], ["10.9.0.1"] * 2)
            else:
                hosts = Hosts(Path(sys.argv[1]), [near, far], ["10.9.0.1", "10.9.0.2"])
                for port in ("port1", "port2"):
                    shaping = f"qdisc add dev {port} root tbf rate {link} burst 32kb latency 400ms"
                    subprocess.run(["tc", "-n", middle, *shaping.split()], check=True)
            results += compare(hosts, link)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
