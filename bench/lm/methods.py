"""How each rival joins its peers. All then take the same step, in `trainer.py`."""

import importlib
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import byte_lm
import torch
import torch.distributed as dist
from torch import nn

import easgd.torch

PATIENCE = timedelta(minutes=5)
SECONDS_DOWN = 2
"""Of a killed process. Under a script, each rival also takes so long to give it up."""


@dataclass(frozen=True)
class Run:
    method: str
    inner: str = "muon"
    rate: float = 0.015
    period: int | str = 20
    outer_rate: float | str = "auto"
    outer_momentum: float | str = "auto"
    wire: str = "fp32"
    fragments: int = 1
    delay_steps: int = 0
    """That torchft takes before it waits for a fragment."""
    matchmaking_seconds: float = 1
    shares_hosts: bool = False
    """Each worker's host has a shard of the center, so that no one link carries it all."""
    workers: int = 8
    steps: int = 6400
    """Of all workers together."""
    step_seconds: float = 0
    """At speed 1. With 0 nothing is paced, which is enough where only the loss counts."""
    speeds: tuple[int, ...] = (1,)
    mbit: float = 0
    delay: float = 0
    kill_seconds: float = 0
    script: str = ""
    """One of `lm.scripts`, in place of `trainer.py`."""
    preemptions: int = 0
    """Of one worker after another."""
    checkpoint_seconds: float = 60
    target: float = 0
    """A loss whose time is wanted."""
    seed: int = 1


@dataclass(frozen=True)
class Place:
    rank: int | None
    """None for easgd's chief."""
    addresses: list[str]
    """The workers', and last that of the host for servers."""
    folder: Path


@dataclass
class Member:
    """What a trainer needs of its method. The defaults are for equal shares of the steps."""

    forward: nn.Module
    step: Callable[[], object]
    progress: Callable[[], float] | None = None
    running: Callable[[], bool] | None = None
    synchronizations: Callable[[], int] = lambda: 0


def server_hosts(run: Run) -> list[int]:
    return list(range(run.workers)) if run.shares_hosts else [-1] * (2 if run.kill_seconds else 1)


def job_config(run: Run, place: Place) -> dict[str, Any]:
    workers = [f"{address}:1" for address in place.addresses[:-1]]
    servers = [f"{place.addresses[host]}:{2222 + i}" for i, host in enumerate(server_hosts(run))]
    lease = {"lease_seconds": SECONDS_DOWN} if run.script else {}
    return {
        "cluster": {"ps": servers, "chief": ["chief:1"], "worker": workers},
        "network": {"insecure": True, "shared_memory": False, **lease},
        "checkpoint": {"every_seconds": run.checkpoint_seconds},
        "train": {"seed": run.seed},
        "run_dir": str(place.folder / "run"),
    }


def alone(run: Run, place: Place, model: nn.Module, inner: Any, stack: ExitStack) -> Member:
    return Member(model, inner.step)


def ddp(run: Run, place: Place, model: nn.Module, inner: Any, stack: ExitStack) -> Member:
    store = f"tcp://{place.addresses[0]}:29500"
    dist.init_process_group("gloo", store, PATIENCE, run.workers, place.rank)
    stack.callback(dist.destroy_process_group)
    stack.callback(dist.barrier)
    return Member(nn.parallel.DistributedDataParallel(model), inner.step)


def serve_lighthouse(run: Run) -> None:
    from torchft.coordination import LighthouseServer

    quorum = {"min_replicas": run.workers}
    if run.script:
        quorum = {
            "min_replicas": run.workers // 2,
            "join_timeout_ms": 5000,  # With less than a round, a late replica never catches up.
            "heartbeat_timeout_ms": 1000 * SECONDS_DOWN,
        }
    server = LighthouseServer(bind="0.0.0.0:29510", quorum_tick_ms=5, **quorum)
    while server:
        time.sleep(60)


def torchft(run: Run, place: Place, model: nn.Module, inner: Any, stack: ExitStack) -> Member:
    from torchft import Manager, ProcessGroupGloo
    from torchft.local_sgd import DiLoCo

    address = place.addresses[place.rank or 0]
    store = dist.TCPStore(address, 0, is_master=True, wait_for_workers=False)
    stack.callback(lambda: store)
    manager = Manager(
        ProcessGroupGloo(PATIENCE),
        None,
        None,
        run.workers,
        use_async_quorum=False,
        rank=0,
        world_size=1,
        store_addr=address,
        store_port=store.port,
        hostname=address,
        replica_id=str(place.rank),
        lighthouse_addr=f"http://{place.addresses[-1]}:29510",
        init_sync=False,
    )
    manager.start_quorum()  # So that its connections are made before the clock starts.
    weights = list(model.parameters())
    cuts = [len(weights) * i // run.fragments for i in range(run.fragments + 1)]
    parts = [nn.ParameterList(weights[cuts[i] : cuts[i + 1]]) for i in range(run.fragments)]
    outer = [
        torch.optim.SGD(part.parameters(), run.outer_rate, run.outer_momentum, nesterov=True)
        for part in parts
    ]
    options = {"pin_memory": False, "use_bucketization": True, "bucket_cap_mb": 1}
    stack.enter_context(
        DiLoCo(
            manager, parts, inner, outer, run.period, fragment_sync_delay=run.delay_steps, **options
        )
    )
    return Member(model, inner.step, synchronizations=manager.current_step)


def import_peers() -> None:
    """Once, so that every process of every run inherits them."""
    # hivemind 1.1 decorates a layer that is not used here with this, which PyTorch has dropped.
    vars(torch.jit).setdefault("script", lambda function: function)
    for name in ("torchft", "hivemind"):
        importlib.import_module(name)


def hivemind(run: Run, place: Place, model: nn.Module, inner: Any, stack: ExitStack) -> Member:
    """Local updates, averaged in the background."""
    from hivemind import DHT, Optimizer

    first = place.folder / "first_peer"
    while place.rank and not first.exists():
        time.sleep(0.1)
    dht = DHT(
        [first.read_text()] if place.rank else [],
        host_maddrs=[f"/ip4/{place.addresses[place.rank or 0]}/tcp/0"],
        startup_timeout=120,
        start=True,
    )
    if not place.rank:
        first.with_suffix(".new").write_text(str(dht.get_visible_maddrs()[0]))
        first.with_suffix(".new").rename(first)
    optimizer = Optimizer(
        dht=dht,
        run_id="lm",
        optimizer=inner,
        batch_size_per_step=byte_lm.BATCH,
        target_batch_size=int(run.period) * run.workers * byte_lm.BATCH,
        use_local_updates=True,
        matchmaking_time=run.matchmaking_seconds,
        averaging_timeout=15,
        averager_opts={"request_timeout": run.matchmaking_seconds * 0.9},
    )
    return Member(model, optimizer.step, synchronizations=lambda: optimizer.local_epoch)


def ours(run: Run, place: Place, model: nn.Module, inner: Any, stack: ExitStack) -> Member:
    optimizer = easgd.torch.ElasticAverageOptimizer(
        inner,
        model,
        config=place.folder / "job.json",
        job_name="chief" if place.rank is None else "worker",
        task_index=place.rank or 0,
        algorithm=run.method,
        overlap=run.method != "diloco",
        communication_period=run.period,
        wire=run.wire,
        steps=run.steps,
        batch_size=byte_lm.BATCH,
        outer_learning_rate=run.outer_rate,
        outer_momentum=run.outer_momentum,
        fragments=run.fragments,
    )
    stack.enter_context(optimizer)
    return Member(
        model,
        optimizer.step,
        lambda: optimizer.progress,
        lambda: optimizer.running,
        lambda: optimizer.exchanges,
    )


METHODS = {each.__name__: each for each in (alone, ddp, torchft, hivemind)} | {
    "diloco": ours,
    "async_diloco": ours,
}
