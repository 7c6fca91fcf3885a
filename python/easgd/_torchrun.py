"""Makes the processes that torchrun, or a launcher like it, has started the workers of one job."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import secrets
import socket
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from easgd import _exits, _native, _options
from easgd._native import ClusterSpec, InputError, Job
from easgd._options import JobOptions

_reserved_ports: list[socket.socket] = []


def world_size() -> int:
    """1 unless a launcher has started this process among others."""
    size = os.environ.get("WORLD_SIZE", "")
    return int(size) if size.isdigit() and os.environ.get("RANK", "").isdigit() else 1


def _rank() -> int:
    return int(os.environ["RANK"])


def _assigned_job(options: JobOptions) -> Job | None:
    """If something other than the launcher's ranks says which task this is."""
    if _options.task_in(options) or "TF_CONFIG" in os.environ:
        return _options.find_job(options)
    if "TORCHELASTIC_RUN_ID" in os.environ and _configured_workers(options) is not None:
        return None
    try:
        job = _options.find_job(options)
    except InputError:
        return None  # A fault of the options shows again.
    # A scheduler's tasks may be just the hosts of this torchrun.
    is_ours = os.environ.get("GROUP_WORLD_SIZE") == str(job.workers)
    return job if job.workers > 1 and not is_ours else None


def _configured_workers(options: JobOptions) -> int | None:
    """How many the options' cluster lists, if they have one."""
    job = _options.find_job(options, task=("worker", 0), asks_scheduler=False)
    is_lone = job.cluster.jobs == ["worker"] and job.cluster.addresses("worker") == ["127.0.0.1:0"]
    return None if is_lone else job.workers


def guess_job(options: JobOptions) -> Job:
    """As if each process were a worker. It waits for nobody."""
    if job := _assigned_job(options):
        return job
    if (workers := _configured_workers(options)) is not None:
        # A cluster of another size cannot be meant for these processes one by one.
        index = _rank() if workers == world_size() else 0
        return _options.find_job(options, task=("worker", index))
    stand_ins = ClusterSpec({"worker": [f"rank-{each}:1" for each in range(world_size())]})
    return _options.find_job(options, stand_ins, ("worker", _rank()))


def find_job(options: JobOptions, ranks: Sequence[int] = ()) -> Job:
    """For a worker of these `ranks`, or else of this process, beside others of the same launch.

    Every process must call it.
    """
    ranks = ranks or [_rank()]
    timeout = _options.find_settings(options).timeout_seconds
    if job := _assigned_job(options):
        if not _options.task_in(options) and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > len(
            ranks
        ):
            _claim(job, ranks[0], timeout)
        return job
    notes = _meet({"leads": _rank() == ranks[0], **_own_note()}, timeout)
    leaders = [rank for rank, note in enumerate(notes) if note["leads"]]
    index = leaders.index(ranks[0])
    if (workers := _configured_workers(options)) is not None:
        if workers != len(leaders):
            raise InputError(
                f"torchrun has started {len(leaders)} workers, but the cluster lists "
                f"{workers}; make them agree, or pass task_index"
            )
        return _options.find_job(options, task=("worker", index))
    addresses = _addresses([notes[rank] for rank in leaders])
    job = _options.find_job(options, ClusterSpec({"worker": addresses}), ("worker", index))
    if not (job.has_loopback_servers or job.is_insecure or job.secret_file):
        os.environ.setdefault("EASGD_SECRET", notes[0]["nonce"])
    if os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0" and not job.run_dir and not _rank():
        _native.warn("torchrun has restarted the workers, and with no run_dir the job starts over")
    return job


@functools.cache
def _store(timeout: float) -> Any:
    """It is kept, since rank 0's may be the server of the others'."""
    try:
        import torch.distributed as dist
    except ImportError:
        raise InputError(
            "RANK and WORLD_SIZE say that this process is one of several, which need PyTorch to "
            "find each other; install it, give a cluster, or unset WORLD_SIZE"
        ) from None
    if dist.is_initialized():
        return dist.distributed_c10d._get_default_store()
    try:
        return next(dist.rendezvous("env://", timeout=timedelta(seconds=timeout)))[0]
    except ValueError as failure:
        raise InputError(
            f"the processes of this launch cannot find each other: {failure}"
        ) from None


def _claim(job: Job, leader: int, timeout: float) -> None:
    if "EASGD_PLAN" in os.environ:
        return
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
    key = f"easgd/{attempt}/{job.job_name}/{job.task_index}"
    if _store(timeout).compare_set(key, "", str(leader)) != str(leader).encode():
        raise InputError(
            f"several processes of this torchrun are /job:{job.job_name}/task:{job.task_index}, "
            "but their model is not a DDP or FSDP2 one; wrap the model before the optimizer, to "
            "make them one worker, or run torchrun by itself, to make each a worker"
        )


def _own_note() -> dict[str, Any]:
    master = os.environ.get("MASTER_ADDR", "127.0.0.1")
    family, _, _, _, address = socket.getaddrinfo(master, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)  # It sends nothing, and only chooses a route.
        host = probe.getsockname()[0]
    # Bound but not listening, it keeps the port from everyone but our own server.
    reserved = socket.socket(family)
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("", 0))
    _reserved_ports.append(reserved)
    return {"host": host, "port": reserved.getsockname()[1], "nonce": secrets.token_hex(32)}


def _addresses(notes: Sequence[dict[str, Any]]) -> list[str]:
    def host_of(note: dict[str, Any]) -> str:
        if all(each["host"] == note["host"] for each in notes):
            return "127.0.0.1"
        # The master may know its own name as a loopback address.
        is_master = note["host"].startswith("127.") or note["host"] == "::1"
        host = os.environ["MASTER_ADDR"] if is_master else note["host"]
        return f"[{host}]" if ":" in host else host

    return [f"{host_of(note)}:{note['port']}" for note in notes]


def _meet(own: dict[str, Any], timeout: float) -> list[dict[str, Any]]:
    """Every rank's note.

    The store may still hold notes from before a restart, so the ranks go on until each has
    confirmed the same set, which then has only fresh nonces.
    """
    store, prefix = _store(timeout), f"easgd/meeting-{len(_reserved_ports)}"
    store.set(f"{prefix}/note/{_rank()}", json.dumps(own))

    def of_all(kind: str) -> list[bytes]:
        keys = (f"{prefix}/{kind}/{rank}" for rank in range(world_size()))
        return [store.compare_set(key, "", "null") for key in keys]  # Unlike get, it never waits.

    deadline = time.monotonic() + timeout
    while True:
        notes = of_all("note")
        digest = hashlib.sha256(b"".join(notes)).hexdigest().encode()
        if b"null" not in notes:
            store.set(f"{prefix}/seen/{_rank()}", digest)
            if set(of_all("seen")) == {digest}:
                return [json.loads(each) for each in notes]
        if time.monotonic() > deadline:
            raise _exits.error_with_code(
                f"not all {world_size()} processes of this launch made an easgd worker within "
                f"{timeout:g} s; every rank must, or else give the one that does a task_index",
                200,
            )
        time.sleep(0.005 * world_size())
