"""A process's connection to its job."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from easgd import _native, _options, _torchrun
from easgd._job import Role, Terms
from easgd._options import JobOptions
from easgd._replica import Arena, Replica

Lease = tuple[int, int, list[tuple[int, int]]]
"""Its restarts, its seed and its queued positions, as in task/leased_samples.h."""
Tables = Sequence[tuple[str, str]]
"""The name of each server table, and its settings as JSON."""


class JobEnded(SystemExit):
    """There is nothing more for this process to do. Uncaught, it exits with the job's code."""

    __module__ = "easgd"


class Session(Protocol):
    """python/native/session.h has the contracts."""

    moving_rate: float
    is_chief: bool
    steps: int
    exchanges: int
    job_steps: int
    progress: float
    lease: Lease

    def running(self) -> bool: ...
    def step(self, learning_rate: float, /) -> bool: ...
    def look_ahead(self, steps: int, /) -> bool: ...
    def state_file(self) -> bytes | None: ...
    def take_reports(self) -> list[tuple[int, int, int, float, float, float]]: ...
    def add_losses(self, loss: float, accuracy: float, batches: int, /) -> None: ...
    def finish(self) -> int: ...
    def abandon(self, reason: str, /) -> None: ...
    def pull_center(self, arena: Arena, /) -> None: ...
    def report(self, scores: Sequence[tuple[str, float]], /) -> None: ...
    def center_devices(self, index: int, /) -> list[str]: ...
    def set_extras(
        self,
        aliases: dict[str, str],
        former_names: dict[str, str],
        buffers: dict[str, tuple[str, list[int], bytes]],
        /,
    ) -> None: ...


class Connection(NamedTuple):
    session: Session
    terms: Terms
    role: Role


def end_if_only_planned(
    terms: Terms, replica: Replica, samples: int, writes: bool = True, tables: Tables = ()
) -> None:
    """Tells `easgd plan` what the job would be."""
    if not (path := os.environ.get("EASGD_PLAN")):
        return
    if writes:
        variables = [[each.name, each.shape, each.policy.value] for each in replica.variables]
        plan = {"config": terms.config_json, "variables": variables, "samples": samples}
        Path(path).write_text(json.dumps(plan | {"tables": tables}))
    raise JobEnded(0)


def connect_alone(
    replica: Replica, options: JobOptions, samples: int = 0, tables: Tables = ()
) -> Connection:
    """As a worker of one process."""
    job = (_torchrun if _torchrun.world_size() > 1 else _options).find_job(options)
    terms = Terms.of(job)
    end_if_only_planned(terms, replica, samples, tables=tables)
    wants_reports = options.get("on_exchange") is not None
    session = _native.Session(
        job, replica.registry, replica, replica.threads, samples, wants_reports, tables=tables
    )
    return Connection(session, terms, terms.role(job.cluster))
