"""Which job this process is in, and which task of it."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from easgd import _native, _options, _torchrun
from easgd._options import JobOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Role:
    job_name: str
    task_index: int
    rank: int
    """Among those who train, from 0. It is also 0 in a task that does not."""
    workers: int
    """How many train; 0 if any number may come."""
    is_chief: bool
    seed: int
    """The config's `train.seed`, which a sweep varies."""
    run_dir: str | None
    cluster: _native.ClusterSpec
    script: dict[str, Any]
    """The config's `script` section, whose keys are yours."""


@dataclass(frozen=True)
class Terms:
    """What every process of a worker knows of its job. It can be pickled."""

    job_name: str
    task_index: int
    rank: int | None
    workers: int
    is_chief: bool
    seed: int
    run_dir: str | None
    config_json: str
    budget_steps: int | None
    budget_epochs: float | None
    batch_size: int
    is_deterministic: bool
    is_insecure: bool
    secret_file: str | None
    has_loopback_servers: bool
    addresses: dict[str, list[str]]

    @staticmethod
    def of(job: _native.Job) -> Terms:
        names = [each.name for each in dataclasses.fields(Terms) if each.name != "addresses"]
        return Terms(
            **{name: getattr(job, name) for name in names},
            addresses={name: job.cluster.addresses(name) for name in job.cluster.jobs},
        )

    def role(self, cluster: _native.ClusterSpec | None = None) -> Role:
        # A lone worker's port is 0, which no cluster can list.
        listed = {job: own for job, own in self.addresses.items() if not own[0].endswith(":0")}
        return Role(
            self.job_name,
            self.task_index,
            self.rank or 0,
            self.workers,
            self.is_chief,
            self.seed,
            self.run_dir,
            cluster or _native.ClusterSpec(listed),
            json.loads(self.config_json).get("script", {}),
        )


_taken: Role | None = None


def note_role(taken: Role) -> None:
    """Under torchrun it depends on the model, so it is sure only once the worker has been made."""
    global _taken
    _taken = taken if _torchrun.world_size() > 1 else None


def role(**options: Unpack[JobOptions]) -> Role:
    """This process's place in its job, without joining it. With no cluster, it is a lone worker."""
    if _taken and not options:
        return _taken
    job = _torchrun.guess_job(options) if _torchrun.world_size() > 1 else _options.find_job(options)
    return Terms.of(job).role(job.cluster)
