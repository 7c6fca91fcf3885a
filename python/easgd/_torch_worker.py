"""A PyTorch model's life in a job, whoever steps its optimizers."""

from __future__ import annotations

import functools
import math
import random
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, SupportsFloat

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from easgd import _native, _options
from easgd._embedding_bag import ServerTables
from easgd._entries import Inventory
from easgd._group import Group, ranks_sharing
from easgd._group_session import GroupSession, connect_group
from easgd._native import Error, InputError
from easgd._options import JobOptions
from easgd._restart import Restart
from easgd._sampler import LeasedBatches
from easgd._session import JobEnded, connect_alone
from easgd._tensors import TensorReplica
from easgd._warm_up import WarmUp
from easgd._worker import EmbeddedWorker

_YOUNG_JOB_STEPS = 100
_group_workers: weakref.WeakSet[TorchWorker] = weakref.WeakSet()


@functools.cache
def _finish_before_groups_are_destroyed() -> None:
    """Scripts end with `destroy_process_group`, and a group's last exchange needs the groups."""
    plain = dist.destroy_process_group

    @functools.wraps(plain)
    def destroy_process_group(group: Any = None) -> None:
        failure, ends_all = sys.exc_info()[1], group in (None, dist.group.WORLD)
        workers = [each for each in _group_workers if ends_all and each._code is None]
        for worker in workers:
            worker._end_because(failure or SystemExit())
        plain(group)
        for worker in workers:
            if worker._code and not failure:
                raise JobEnded(worker._code)

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("destroy_process_group") is plain:
            module.destroy_process_group = destroy_process_group  # type: ignore[attr-defined]


class TorchWorker(EmbeddedWorker):
    _pushes_rows = False

    def __init__(
        self,
        optimizers: Sequence[torch.optim.Optimizer],
        model: nn.Module,
        options: JobOptions,
        *,
        trade_frozen: bool = False,
        samples: int | None = None,
        group: Any = None,
    ) -> None:
        if samples is not None and (not isinstance(samples, int) or samples < 1):
            raise InputError("samples must be the length of the data set, which is at least 1")
        self._model, self._optimizers, self._samples = model, optimizers, samples or 0
        self._shows_center = False
        self._has_updated = False
        self._batches: LeasedBatches | None = None
        self._warm_up: WarmUp | None = None
        inventory = Inventory(model, trade_frozen)
        self._group = self._join_group(group, options)
        self._tables = ServerTables(model)
        if self._tables.configs:
            options = self._options_with_tables(options)
        self._restart = Restart(optimizers, inventory.entries, self._group)
        self._tensors = TensorReplica(model, inventory, self._restart, self._group)
        self._tensors.check_groups([own for each in optimizers for own in each.param_groups])
        self._versions = self._weights_versions()
        if self._group:
            connection = connect_group(self._tensors, self._group, options, self._samples)
            _group_workers.add(self)
            _finish_before_groups_are_destroyed()
        else:
            connection = connect_alone(self._tensors, options, self._samples, self._tables.configs)
        EmbeddedWorker.__init__(self, self._tensors, options, connection)
        self._tables.attach(self._session, lambda: not self._shows_center)
        self._others_steps = self.job_steps - self.steps
        if self._running:
            self._restart.note_joined(self._session.state_file(), self.job_steps)

    def _options_with_tables(self, options: JobOptions) -> JobOptions:
        if self._group or not self._pushes_rows:
            raise InputError(
                "an easgd.torch.EmbeddingBag needs an ElasticAverageOptimizer in a worker of one "
                "process; start a worker for each GPU, with no DDP, FSDP2 or callback"
            )
        options = options.copy()
        if (period := options.pop("table_period", None)) is not None:
            options["settings"] = {**options.get("settings", {}), "elastic.table_period": period}
        return options

    def _join_group(self, given: Any, options: JobOptions) -> Group | None:
        if not (ranks := ranks_sharing(self._model, given)):
            return None
        timeout = _options.find_settings(options).timeout_seconds
        try:
            return Group(ranks, timeout)
        except RuntimeError as failure:
            raise Error(
                "the model is shared with other ranks, and each must make the same easgd "
                f"optimizer, but they have not: {failure}"
            ) from None

    @property
    def group_rank(self) -> int:
        """This process's among those of its worker; 0 unless the model is a DDP or FSDP2 one."""
        return self._group.rank if self._group else 0

    @property
    def group_size(self) -> int:
        return self._group.size if self._group else 1

    @property
    def _is_late(self) -> bool:
        """Whether this process has joined a job that was under way."""
        is_old = self.job_steps > _YOUNG_JOB_STEPS and not self._terms.is_deterministic
        return self._restart.is_back or (self.steps > 0 and not self._has_updated) or is_old

    def _reseed(self) -> None:
        """For a framework that gives every worker the same seed, and the same after a restart."""
        if self.rank > 0 or self._is_late:
            place = [torch.initial_seed(), self.rank, self.job_steps if self._is_late else 0]
            seed = int(np.random.SeedSequence(place).generate_state(1)[0])
            for give in (torch.manual_seed, np.random.seed, random.seed):
                give(seed)

    def register(self, *objects: Any, **named: Any) -> None:
        """Keeps their `state_dict()` with the run, and loads it now if this worker has come back.

        Objects without a name are known by their type and their order.
        """
        for name, each in [*((None, each) for each in objects), *named.items()]:
            self._restart.registered.add(name, each)

    def batch_sampler(self, batches_per_step: int = 1) -> LeasedBatches:
        """This worker's share of the `samples`, for `DataLoader(dataset, batch_sampler=...)`.

        A step's `batch_size` samples are cut among the group's ranks and the step's batches.
        """
        if not self._samples:
            raise InputError("the job deals out data only if it is given samples=len(dataset)")
        self._batches = LeasedBatches(
            self._session,
            self._look_ahead,
            self._samples,
            self._terms.batch_size,
            batches_per_step,
            (self.group_rank, self.group_size),
        )
        return self._batches

    def _look_ahead(self, steps: int) -> bool:
        if steps and self._running:
            with self._ending_on_failure():
                self._running = self._session.look_ahead(steps)
        return self._running

    def _counts_step(self) -> bool:
        """False for a batch that was read ahead and is not needed. Raises `JobEnded` at the end."""
        self._check_holds_replica()
        if not (self._batches and self._batches.has_read_ahead()):
            self._before_step()
        if self._samples and not self._batches:
            raise Error("with samples=, the batches must come from batch_sampler()")
        return (not self._batches or self._batches.take_step()) and self._running

    def _begin_update(self) -> None:
        """Just before the optimizers step. `_end_update` must follow."""
        self._tensors.check_unmoved()
        if not self._has_updated:
            self._check_first_step()
        if self._restart.registered.is_due():
            # The job's count lags by a heartbeat.
            self._restart.registered.save(max(self.job_steps, self._others_steps + self.steps))
        if (not self._has_updated or self._restart.was_reset) and self._is_late:
            usual_steps = self.job_steps / (self.role.workers or self.rank + 1)
            self._warm_up = WarmUp(self._restart.without_state(), usual_steps)
        self._has_updated, self._restart.was_reset = True, False
        if self._warm_up:
            self._warm_up.before_step()

    def _end_update(self) -> None:
        if self._warm_up:
            self._warm_up.after_step()
            if self._warm_up.is_over:
                self._warm_up = None

    def _check_first_step(self) -> None:
        self._restart.stop_restoring()
        if not self._group and ranks_sharing(self._model):
            raise InputError(
                "the model was given to DDP after its optimizer was wrapped, so its ranks are "
                "separate workers; wrap the optimizer after DDP, or after accelerator.prepare()"
            )

    def _count_step(self) -> None:
        rate = self._optimizers[0].param_groups[0].get("lr")
        self._after_step(rate if isinstance(rate, (int, float)) else math.nan)

    def _weights_versions(self) -> list[int]:
        """Our own writes do not change them."""
        return [
            each.parameter._version for each in self._tensors.entries if each.parameter is not None
        ]

    def _check_before_finishing(self) -> None:
        is_idle = self._running and not self._has_updated and not _native.stop_requested()
        if is_idle and self._versions != self._weights_versions():
            raise Error(
                "the model has changed, but easgd has seen no step, so all of that would be "
                "lost; call step() on the ElasticAverageOptimizer, not on the optimizer inside it"
            )

    def _end_because(self, failure: BaseException) -> None:
        is_orderly = isinstance(failure, SystemExit) and not failure.code
        if not self._group or is_orderly or self._code is not None:
            return super()._end_because(failure)
        was_stopped = _native.stop_requested()
        if was_stopped and self._has_updated:
            self._restart.save_alone()
        self._abandon(failure)  # The other ranks may be anywhere.
        if was_stopped:
            self._code = 143

    def record_loss(self, loss: SupportsFloat, accuracy: SupportsFloat = math.nan) -> None:
        """A batch's, for the job's progress. Tensors on a GPU are read later, with no wait."""
        if self.group_rank == 0 and not self._tensors.read_later(loss, accuracy):
            super().record_loss(loss.detach() if isinstance(loss, torch.Tensor) else loss, accuracy)

    def finish(self) -> None:
        """Waits for the other workers and the last checkpoint. The model then holds the center."""
        self._check_holds_replica()
        super().finish()

    def load_center(self, model: nn.Module) -> None:
        """Copies the center, as it is now, into a model of the same kind."""
        self._tensors.copy_into(self._center_arena(), model)

    @contextmanager
    def center(self) -> Iterator[nn.Module]:
        """Inside it the model holds the center, for scoring or saving, and afterwards its own."""
        self._check_holds_replica()
        arena = self._center_arena()
        put_back = self._tensors.set_aside(self._tensors.unfrozen)
        self._shows_center = True
        try:
            self._tensors.copy_into(arena, self._model)
            del arena
            yield getattr(self._model, "_orig_mod", self._model)
        finally:
            put_back()
            self._shows_center = False

    @contextmanager
    def _holding_center(self) -> Iterator[None]:
        """For a framework's call, which may come inside `center` or after the job."""
        if self._shows_center or self._code is not None:
            yield
        else:
            with self.center():
                yield

    @contextmanager
    def _saving_center(self) -> Iterator[None]:
        """Like `_holding_center`. Under DDP only the first rank saves, and may be alone in this."""
        with ExitStack() as stack:
            if isinstance(self._session, GroupSession) and not self._tensors.is_sharded:
                stack.enter_context(self._session.alone())
                stack.enter_context(self._tensors.alone())
            if self.group_rank == 0 or self._tensors.is_sharded:
                stack.enter_context(self._holding_center())
            yield

    def _check_holds_replica(self) -> None:
        if self._shows_center:
            raise Error("the model holds the center; leave `with optimizer.center()` first")
