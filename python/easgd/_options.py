"""What a script may say about its job."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from easgd import _native
from easgd._native import ClusterSpec, InputError


@dataclass(frozen=True)
class Exchange:
    """One of this worker's, with every fragment."""

    number: int
    step: int
    """This process's, at which the weights were copied."""
    bytes: int
    """Of weights, both ways."""
    seconds: float
    """From the request to the reply, during which steps go on unless `overlap` is off."""
    distance: float
    """The norm of the gap between the replica and the center."""
    stall_seconds: float
    """For which steps have waited since the exchange before."""


class _ElasticOptions(TypedDict, total=False):
    algorithm: str
    communication_period: int | str
    moving_rate: float | str
    rho: float | str
    overlap: bool
    momentum: float
    outer_learning_rate: float | str
    outer_momentum: float | str
    fragments: int | str
    sparse: bool
    table_period: int
    row_damping: float
    weight_limit: float
    outlier_ratio: float | str
    wire: str


class JobOptions(_ElasticOptions, total=False):
    """Each overrides the file `config`, and gives way to what `easgd train` was told."""

    steps: int
    epochs: float
    batch_size: int
    seed: int
    run_dir: str | os.PathLike[str]
    config: str | os.PathLike[str]
    settings: Mapping[str, Any]  # Any other config keys, dotted.
    cluster: ClusterSpec | Mapping[str, Sequence[str]]
    job_name: str
    task_index: int
    on_exchange: Callable[[Exchange], object]


_KEYS = {
    **{name: f"elastic.{name}" for name in _ElasticOptions.__annotations__},
    **{name: f"train.{name}" for name in ("steps", "epochs", "batch_size", "seed")},
    "run_dir": "run_dir",
}
_BY_ROWS = "is about tables that are exchanged by rows, and a script's are exchanged whole"
_REFUSED = {
    "momentum": "is for eamsgd, which changes gradients; set your own optimizer's momentum",
    "sparse": _BY_ROWS,
    "table_period": "is for a model with an easgd.torch.EmbeddingBag",
    "row_damping": _BY_ROWS,
}


def check(options: JobOptions) -> None:
    for name in options.keys() - JobOptions.__annotations__.keys():
        raise TypeError(
            f"unknown option {name!r}; there are {', '.join(JobOptions.__annotations__)}"
        )
    for name, reason in _REFUSED.items():
        if options.get(name) not in (None, False):
            raise InputError(f"{name} {reason}")
    if options.get("on_exchange") is not None and not callable(options["on_exchange"]):
        raise TypeError("on_exchange must be a function that takes an easgd.Exchange")


def cluster_in(options: JobOptions) -> ClusterSpec:
    cluster: Any = options.get("cluster") or {}
    if isinstance(cluster, ClusterSpec):
        return cluster
    try:
        return ClusterSpec(cluster)
    except TypeError:
        raise InputError(
            'cluster must give each job a list of addresses, as in {"ps": ["host:2222"], '
            '"worker": ["a:2223", "b:2223"]}; for workers that come and go, set TF_CONFIG or use '
            "`easgd join`"
        ) from None


def task_in(options: JobOptions) -> tuple[str, int] | None:
    name, index = options.get("job_name"), options.get("task_index")
    return None if name is None and index is None else (name or "worker", index or 0)


def find_job(
    options: JobOptions,
    cluster: ClusterSpec | None = None,
    task: tuple[str, int] | None = None,
    *,
    asks_scheduler: bool = True,
) -> _native.Job:
    """`cluster` and `task` are in place of the options'."""
    check(options)
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    values = {**given.get("settings", {}), **{_KEYS[n]: v for n, v in given.items() if n in _KEYS}}
    return _native.find_job(
        os.fspath(given["config"]) if "config" in given else None,
        [f"{key}={json.dumps(value, default=str)}" for key, value in values.items()],
        cluster or cluster_in(options),
        task or task_in(options),
        asks_scheduler,
    )


def find_settings(options: JobOptions) -> _native.Job:
    """A job whose settings are right, but not its cluster."""
    return find_job(options, ClusterSpec({"worker": ["127.0.0.1:1"]}), ("worker", 0))
