"""Eases an optimizer that has no state into a job that is under way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

STEPS = 50


class WarmUp:
    """An adaptive optimizer's first steps move every weight by the whole rate.

    So the rate rises over some steps, while the state fills. Adagrad's steps never shrink by
    themselves to those of the other workers, so its sums are scaled to `usual_steps` at the end.
    """

    def __init__(self, optimizers: Sequence[torch.optim.Optimizer], usual_steps: float) -> None:
        self._optimizers = [each for each in optimizers if type(each) is not torch.optim.SGD]
        self._usual_steps = usual_steps
        self._steps = 0
        self._rates: list[tuple[dict[str, Any], Any]] = []

    @property
    def is_over(self) -> bool:
        return self._steps >= STEPS or not self._optimizers

    def _factor(self, optimizer: torch.optim.Optimizer) -> float:
        if isinstance(optimizer, torch.optim.Adagrad):
            return math.sqrt((self._steps + 1) / (self._steps + 1 + self._usual_steps))
        return (self._steps + 1) / STEPS

    def before_step(self) -> None:
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                if (rate := group.get("lr")) is not None:
                    self._rates.append((group, rate))
                    group["lr"] = rate * self._factor(optimizer)

    def after_step(self) -> None:
        for group, rate in self._rates:
            group["lr"] = rate
        self._rates.clear()
        self._steps += 1
        for optimizer in self._optimizers if self._steps == STEPS else ():
            if isinstance(optimizer, torch.optim.Adagrad):
                for state in optimizer.state.values():
                    state["sum"].mul_(1 + self._usual_steps / STEPS)
