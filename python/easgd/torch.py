"""Makes a PyTorch model an elastic worker."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, SupportsFloat

import torch
from torch import nn

from easgd._job import JobOptions
from easgd._native import Error, InputError
from easgd._optimizers import JointOptimizer
from easgd._tensors import TensorReplica
from easgd._worker import EmbeddedWorker

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["ElasticAverageOptimizer"]


class ElasticAverageOptimizer(EmbeddedWorker, torch.optim.Optimizer):
    """Steps as `optimizer` does, and exchanges `model`'s weights with the center every period.

    Making it joins the job and gives the model the center's weights, so move and load the model
    first. Parameters that need no gradient are not exchanged, unless `trade_frozen` is set. Groups,
    state and hooks are `optimizer`'s own. A list of optimizers steps as one, with all their groups.
    """

    # A gradient scaler would otherwise leave its work to this object, which has no fused kernel.
    _step_supports_amp_scaling = False

    def __init__(
        self,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        model: nn.Module,
        *,
        trade_frozen: bool = False,
        **options: Unpack[JobOptions],
    ) -> None:
        parts = optimizer if isinstance(optimizer, (list, tuple)) and optimizer else [optimizer]
        are_optimizers = all(isinstance(each, torch.optim.Optimizer) for each in parts)
        if not are_optimizers or not isinstance(model, nn.Module):
            raise TypeError("write ElasticAverageOptimizer(optimizer, model, ...)")
        if any(isinstance(each, ElasticAverageOptimizer) for each in parts):
            raise InputError("that optimizer is wrapped already")
        self.optimizer: torch.optim.Optimizer = (
            parts[0] if len(parts) == 1 else JointOptimizer(parts)
        )
        self._model = model = getattr(model, "_orig_mod", model)  # Behind torch.compile.
        self._shows_center = False
        self._tensors = TensorReplica(model, self.optimizer, trade_frozen)
        EmbeddedWorker.__init__(self, self._tensors, options)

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

    def step(self, closure: Callable[[], float] | None = None) -> Any:
        """Raises `easgd.JobEnded` once `running` is false."""
        self._check_holds_replica()
        self._before_step()
        self._tensors.check_unmoved()
        result = self.optimizer.step() if closure is None else self.optimizer.step(closure)
        rate = self.optimizer.param_groups[0].get("lr")
        self._after_step(rate if isinstance(rate, (int, float)) else math.nan)
        return result

    def zero_grad(self, *arguments: Any, **keywords: Any) -> None:
        self.optimizer.zero_grad(*arguments, **keywords)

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

    def record_loss(self, loss: SupportsFloat, accuracy: SupportsFloat = math.nan) -> None:
        """A batch's, for the job's progress. Tensors on a GPU are read later, with no wait."""
        if not self._tensors.read_later(loss, accuracy):
            super().record_loss(loss.detach() if isinstance(loss, torch.Tensor) else loss, accuracy)

    def finish(self) -> None:
        """Waits for the other workers and the last checkpoint. The model then holds the center."""
        self._check_holds_replica()
        super().finish()

    def load_center(self, model: nn.Module) -> None:
        """Copies the center, as it is now, into a model of the same kind."""
        self._tensors.copy_into(self._center_arena(), getattr(model, "_orig_mod", model))

    @contextmanager
    def center(self) -> Iterator[nn.Module]:
        """Inside it the model holds the center, for scoring or saving, and afterwards its own."""
        self._check_holds_replica()
        arena = self._center_arena()
        own = [each.tensor().detach().to("cpu", copy=True) for each in self._tensors.entries]
        self._shows_center = True
        try:
            self._tensors.copy_into(arena, None)
            yield self._model
        finally:
            with torch.no_grad():
                for entry, values in zip(self._tensors.entries, own, strict=True):
                    entry.tensor().copy_(values)
            self._shows_center = False

    def _check_holds_replica(self) -> None:
        if self._shows_center:
            raise Error("the model holds the center; leave `with optimizer.center()` first")
