"""Several PyTorch optimizers that step as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from easgd._native import InputError


class JointOptimizer(torch.optim.Optimizer):
    """Its groups are those of its parts, in order, so one scheduler moves all their rates."""

    def __init__(self, parts: Sequence[torch.optim.Optimizer]) -> None:
        self.parts = list(parts)
        weights = [id(weight) for group in self.param_groups for weight in set(group["params"])]
        if len(set(weights)) < len(weights):
            raise InputError(
                "two of the optimizers have the same parameter, and would both move it"
            )
        self._is_complete = False
        super().__init__(self.param_groups, {})
        self._is_complete = True

    def __repr__(self) -> str:
        return repr(self.parts)

    def _refuse_change(self) -> None:
        if self._is_complete:
            raise InputError("a list of optimizers cannot tell which of them that is for")

    # Looked up each time, since loading a part's state replaces its groups.
    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for part in self.parts for group in part.param_groups]

    @param_groups.setter
    def param_groups(self, _groups: object) -> None:
        self._refuse_change()

    @property
    def state(self) -> dict[torch.Tensor, Any]:
        return {key: value for part in self.parts for key, value in part.state.items()}

    @state.setter
    def state(self, _state: object) -> None:
        self._refuse_change()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._refuse_change()

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        with torch.enable_grad():
            loss = closure() if closure else None
        for part in self.parts:
            part.step()
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if len(state_dict.get("optimizers", ())) != len(self.parts):
            raise InputError(f"that is not the state of a list of {len(self.parts)} optimizers")
        for part, own in zip(self.parts, state_dict["optimizers"], strict=True):
            part.load_state_dict(own)
