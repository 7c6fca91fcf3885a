"""A worker inside a loop that a framework runs, with the framework's own optimizers."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.utils.data import DataLoader

from easgd import _options
from easgd._native import Error, InputError, warn
from easgd._options import JobOptions
from easgd._sampler import LeasedBatches
from easgd._torch_worker import TorchWorker
from easgd._worker import is_score_name

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LOADER_SETTINGS = (
    "collate_fn",
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)


_finished_runs: set[str] = set()


def cannot_lease(reason: str) -> InputError:
    return InputError(
        f"the job cannot deal out this data, since {reason}; pass lease_data=False, and give each "
        "worker its own data by easgd.role().rank"
    )


@dataclass
class Loop:
    """What the framework is about to run."""

    model: nn.Module
    optimizers: Sequence[torch.optim.Optimizer]
    steps: int | None
    """That it would take by itself. They become the budget of all workers together."""
    batch_size: int | None
    """Of a step, over its batches and its ranks."""
    batches_per_step: int
    loader: DataLoader[Any] | None
    """Whose data set the job is to deal out, if it is."""
    is_resumed: bool
    """Whether the framework goes on from earlier steps."""


class _Endless:
    def __init__(self, batches: LeasedBatches) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches.batches(is_endless=True)


class FrameworkWorker(TorchWorker):
    """The framework cannot be kept from a step, so one on a filler is taken but not counted."""

    def __init__(self, loop: Loop, options: JobOptions, trade_frozen: bool) -> None:
        options = options.copy()
        if loop.steps and budget_in(options) == (None, None):
            options["steps"] = loop.steps
        if loop.batch_size:
            options.setdefault("batch_size", loop.batch_size)
        samples = None if loop.loader is None else len(loop.loader.dataset)
        super().__init__(
            loop.optimizers, loop.model, options, trade_frozen=trade_frozen, samples=samples
        )
        self._batches_per_step, self._uncounted_batches = loop.batches_per_step, 0
        self._hooks = [
            hook
            for each in loop.optimizers
            for hook in (
                each.register_step_pre_hook(lambda *_: self._begin_update()),
                each.register_step_post_hook(lambda *_: self._end_update()),
            )
        ]
        if not self.running and self.role.run_dir in _finished_runs:
            self.finish()
            raise InputError(
                f"this process has already met the budget of the job in {self.role.run_dir}, so "
                "nothing would be trained; give a further stage a larger budget or its own run_dir"
            )
        if loop.is_resumed and self.running and not self._is_late and self.job_steps == 0:
            warn(
                "the job is new, so it starts from the weights that the framework has, but "
                "with its whole budget, schedule and data; resume in the same run_dir to go on"
            )
        self._reseed()
        self.leased: Iterator[Any] = iter(())
        if loop.loader is not None:
            leased = self.batch_sampler(loop.batches_per_step)
            settings = {name: getattr(loop.loader, name) for name in _LOADER_SETTINGS}
            loader = DataLoader(loop.loader.dataset, batch_sampler=_Endless(leased), **settings)
            self.leased = iter(loader)
        if not self.running:
            self.finish()

    def count_batches(self, count: int) -> None:
        """Exchanges when that is due. At the job's end the model is given the center."""
        self._uncounted_batches += count
        while self.running and self._uncounted_batches >= self._batches_per_step:
            self._uncounted_batches -= self._batches_per_step
            if self._counts_step():
                self._count_step()
        if not self.running:
            self.conclude()

    def conclude(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        self.leased = iter(())
        has_finished = self._has_last_center
        self.finish()
        if self.role.run_dir:
            _finished_runs.add(self.role.run_dir)
        if has_finished:  # The framework may have stepped since.
            self.load_center(self._model)

    def follow_progress(self, scheduler: Any, length: float, step: Callable[[], object]) -> None:
        """Steps a scheduler that takes `length` steps over the whole job."""
        target = min(int(self.progress * length + 1e-6), math.ceil(length) - 1)
        if isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            scheduler.last_epoch = target - 1
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*lr_scheduler.step")
            for _ in range(target - scheduler.last_epoch):
                step()

    def report_scores(self, scores: Mapping[str, Any], prefixes: Sequence[str]) -> None:
        """Those that have one of the prefixes, without it."""
        own = {
            name.removeprefix(prefix): value
            for name, value in scores.items()
            for prefix in prefixes
            if name.startswith(prefix) and is_score_name(name.removeprefix(prefix))
            if isinstance(value, (int, float)) or getattr(value, "ndim", None) == 0
        }
        if own:
            self.report(**own)


def budget_in(options: JobOptions) -> tuple[int | None, float | None]:
    """The steps and the epochs that the script or its launcher has given."""
    job = _options.find_settings(options)
    return job.budget_steps, job.budget_epochs


class FrameworkCallback:
    def __init__(
        self, *, lease_data: bool = True, trade_frozen: bool = False, **options: Unpack[JobOptions]
    ) -> None:
        _options.check(options)
        self._options, self._leases_data, self._trades_frozen = options, lease_data, trade_frozen
        self._worker: FrameworkWorker | None = None

    @property
    def worker(self) -> FrameworkWorker:
        """Has `rank`, `progress`, `register`, `report`, `center` and the rest."""
        if self._worker is None:
            raise Error("the callback joins its job when training begins")
        return self._worker

    def _join(self, loop: Loop) -> FrameworkWorker:
        if any(isinstance(each, TorchWorker) for each in loop.optimizers):
            raise InputError("use the callback or an ElasticAverageOptimizer, not both")
        self._worker = FrameworkWorker(loop, self._options, self._trades_frozen)
        return self._worker
