"""Makes a PyTorch model an elastic worker."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import nn

from easgd import _accelerate, _native
from easgd._embedding_bag import EmbeddingBag, load_tables
from easgd._native import InputError
from easgd._optimizers import JointOptimizer
from easgd._options import JobOptions
from easgd._torch_worker import TorchWorker

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["ElasticAverageOptimizer", "EmbeddingBag", "ProgressLR", "load_tables"]


class ElasticAverageOptimizer(TorchWorker, torch.optim.Optimizer):
    """Steps as `optimizer` does, and exchanges `model`'s weights with the center every period.

    Making it joins the job and gives the model the center's weights, so move, load and shard the
    model first. Groups, state and hooks are `optimizer`'s own. A list of optimizers steps as one.

    The ranks of a DDP or FSDP2 model are one worker, and each makes the same calls. `group` is the
    process group of ranks that keep a plain model in step by other means. Parameters that need no
    gradient are not exchanged, unless `trade_frozen` is set. With `samples`, the length of a data
    set, the job deals that out through `batch_sampler`.
    """

    # A gradient scaler would otherwise leave its work to this object, which has no fused kernel.
    _step_supports_amp_scaling = False
    _pushes_rows = True

    def __init__(
        self,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        model: nn.Module,
        *,
        trade_frozen: bool = False,
        samples: int | None = None,
        group: torch.distributed.ProcessGroup | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        parts = optimizer if isinstance(optimizer, (list, tuple)) and optimizer else [optimizer]
        are_optimizers = all(isinstance(each, torch.optim.Optimizer) for each in parts)
        if not are_optimizers or not isinstance(model, nn.Module):
            raise TypeError("write ElasticAverageOptimizer(optimizer, model, ...)")
        plain = [_accelerate.unprepared(each) for each in parts]
        if any(isinstance(each, ElasticAverageOptimizer) for each in plain):
            raise InputError("that optimizer is wrapped already")
        self.optimizer: torch.optim.Optimizer = (
            parts[0] if len(parts) == 1 else JointOptimizer(parts)
        )
        self._first_part = parts[0]
        self._follows_progress = False
        self._given_rate = float(self.param_groups[0].get("lr") or 0)
        TorchWorker.__init__(
            self, plain, model, options, trade_frozen=trade_frozen, samples=samples, group=group
        )
        _accelerate.adapt_to(self)
        # With tables a scaler must show itself, since it would leave their gradients scaled.
        self._step_supports_amp_scaling = bool(self._tables.configs)

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("param_groups", "state", "defaults"):
            setattr(self.optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"ElasticAverageOptimizer({self.optimizer!r})"

    def __getstate__(self) -> NoReturn:
        raise TypeError("a place in a job cannot be copied or pickled; save state_dict() instead")

    def step(self, closure: Callable[[], float] | None = None, **scaling: Any) -> Any:
        """Raises `easgd.JobEnded` once `running` is false."""
        is_scaled = "found_inf" in vars(self) or getattr(self._first_part, "scaler", None)
        if scaling or (self._tables.configs and is_scaled):
            raise InputError(
                "a GradScaler cannot unscale an EmbeddingBag's gradients; use bfloat16"
            )
        if _accelerate.is_accumulating(self._first_part):
            return self._before_step()
        if not self._counts_step():
            self._tables.forget_gradients()
            return None
        self._begin_update()
        try:
            result = self.optimizer.step() if closure is None else self.optimizer.step(closure)
        finally:
            self._end_update()
        if self._tables.configs:
            self._tables.push(self._rate_factor())
        self._count_step()
        return result

    def _rate_factor(self) -> float:
        """The first group's rate, as a share of its full one."""
        first = self.param_groups[0]
        full = first.get("max_lr") or first.get("initial_lr") or self._given_rate
        return float(first["lr"] / full) if full else 1

    def _check_first_step(self) -> None:
        super()._check_first_step()
        schedules = "initial_lr" in self.param_groups[0] and not self._follows_progress
        starts_over = (
            schedules and self._is_late and not self._restart.registered.has_restored_scheduler
        )
        if starts_over and self.group_rank == 0:
            _native.warn(
                "this worker joins a job that is under way, and a schedule that counts its steps "
                "starts over; use easgd.torch.ProgressLR, or register() the scheduler"
            )

    def zero_grad(self, *arguments: Any, **keywords: Any) -> None:
        self.optimizer.zero_grad(*arguments, **keywords)
        if not _accelerate.is_accumulating(self._first_part):
            self._tables.forget_gradients()

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = self.optimizer.state_dict()
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)
        try:
            self._tensors.check_groups(self.optimizer.param_groups)
        except InputError:
            self.optimizer.param_groups.pop()
            raise


class ProgressLR(torch.optim.lr_scheduler.LambdaLR):
    """Multiplies the first rates by `factor(progress)`, which goes from 0 to 1 over the budget.

    It is the same on a worker that is slow, late or restarted. Step it after the optimizer.
    """

    def __init__(
        self, optimizer: ElasticAverageOptimizer, factor: Callable[[float], float]
    ) -> None:
        worker = _accelerate.unprepared(optimizer)
        if not isinstance(worker, ElasticAverageOptimizer):
            raise TypeError("ProgressLR takes an ElasticAverageOptimizer")
        if worker._terms.budget_steps is None and worker._terms.budget_epochs is None:
            raise InputError("ProgressLR needs a budget; give the optimizer steps= or epochs=")
        worker._follows_progress = True
        super().__init__(optimizer, lambda _step: factor(worker.progress))
