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
        groups = [group for part in self.parts for group in part.param_groups]
        weights = [id(weight) for group in groups for weight in set(group["params"])]
        if len(set(weights)) < len(weights):
            raise InputError(
                "two of the optimizers have the same parameter, and would both move it"
            )
        self._is_complete = False
        super().__init__(groups, {})
        self._is_complete = True
        self.show_state()

    def __repr__(self) -> str:
        return repr(self.parts)

    def show_state(self) -> None:
        """`state` holds the parts' own entries, as of the last call."""
        self.state = {key: value for part in self.parts for key, value in part.state.items()}

    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        with torch.enable_grad():
            loss = closure() if closure else None
        for part in self.parts:
            part.step()
        self.show_state()
        return loss

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self._is_complete:
            raise InputError("a list of optimizers cannot tell which of them a new group is for")
        super().add_param_group(param_group)

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if len(state_dict.get("optimizers", ())) != len(self.parts):
            raise InputError(f"that is not the state of a list of {len(self.parts)} optimizers")
        for part, own in zip(self.parts, state_dict["optimizers"], strict=True):
            part.load_state_dict(own)
        self.param_groups = [group for part in self.parts for group in part.param_groups]
        self.show_state()
