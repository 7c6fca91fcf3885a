"""Which job this process is in, and which task of it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from easgd import _native

if TYPE_CHECKING:
    from typing_extensions import Unpack


class JobOptions(TypedDict, total=False):
    """Each overrides the file `config`, and gives way to what `easgd train` was told."""

    communication_period: int | str
    moving_rate: float | str
    algorithm: str
    overlap: bool
    wire: str
    steps: int
    batch_size: int
    run_dir: str | os.PathLike[str]
    config: str | os.PathLike[str]
    settings: Mapping[str, Any]  # Any other config keys, dotted.
    cluster: _native.ClusterSpec | Mapping[str, Sequence[str]]
    job_name: str
    task_index: int


_KEYS = {
    "communication_period": "elastic.communication_period",
    "moving_rate": "elastic.moving_rate",
    "algorithm": "elastic.algorithm",
    "overlap": "elastic.overlap",
    "wire": "elastic.wire",
    "steps": "train.steps",
    "batch_size": "train.batch_size",
    "run_dir": "run_dir",
}


def find_job(options: JobOptions) -> _native.Job:
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name in options.keys() - JobOptions.__annotations__.keys():
        raise TypeError(
            f"unknown option {name!r}; there are {', '.join(JobOptions.__annotations__)}"
        )
    values = {**given.get("settings", {}), **{_KEYS[n]: v for n, v in given.items() if n in _KEYS}}
    cluster = given.get("cluster", {})
    names_task = "job_name" in given or "task_index" in given
    return _native.find_job(
        os.fspath(given["config"]) if "config" in given else None,
        [f"{key}={json.dumps(value, default=str)}" for key, value in values.items()],
        cluster if isinstance(cluster, _native.ClusterSpec) else _native.ClusterSpec(cluster),
        (given.get("job_name", "worker"), given.get("task_index", 0)) if names_task else None,
    )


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


def role_in(job: _native.Job) -> Role:
    script = json.loads(job.config_json).get("script", {})
    return Role(
        job.job_name,
        job.task_index,
        job.rank or 0,
        job.workers,
        job.is_chief,
        job.seed,
        job.run_dir,
        job.cluster,
        script,
    )


def role(**options: Unpack[JobOptions]) -> Role:
    """This process's place in its job, without joining it. With no cluster, it is a lone worker."""
    return role_in(find_job(options))
