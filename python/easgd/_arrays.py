"""A worker whose weights are NumPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from easgd._native import InputError, VariableRegistry
from easgd._options import JobOptions
from easgd._replica import Arena, Replica, view
from easgd._worker import EmbeddedWorker

if TYPE_CHECKING:
    from typing_extensions import Unpack

Arrays = Mapping[str, npt.NDArray[np.floating[Any]]]


class _ArrayReplica(Replica):
    def __init__(
        self, arrays: Arrays, registry: VariableRegistry, on_reset: Callable[[], None] | None
    ) -> None:
        for name, array in arrays.items():
            if (
                not isinstance(array, np.ndarray)
                or array.dtype not in (np.float32, np.float64)
                or not array.flags.writeable
            ):
                raise InputError(f"{name} must be a writable NumPy array of float32 or float64")
            registry.get_variable(name, array.shape)
        for variable in registry.variables:
            if variable.name not in arrays:
                raise InputError(f"the registry has {variable.name}, but there is no such array")
        super().__init__(registry)
        self._arrays = arrays
        self._on_reset = on_reset

    def read(self, indices: Sequence[int], arena: Arena) -> None:
        for variable in (self.variables[index] for index in indices):
            view(arena, variable)[...] = self._arrays[variable.name]

    def write(self, indices: Sequence[int], arena: Arena) -> None:
        for variable in (self.variables[index] for index in indices):
            self._arrays[variable.name][...] = view(arena, variable)

    def subtract_staging(self, fragment: range) -> None:
        for variable in (self.variables[index] for index in self.exchanged_in(fragment)):
            self._arrays[variable.name][...] -= view(self.staging, variable)

    def reset_state(self) -> None:
        if self._on_reset:
            self._on_reset()


class Worker(EmbeddedWorker):
    """Exchanges named arrays with a job's center. Move them as you like, and then call `step`.

    The arrays are looked up in the mapping each time, and changed in place. `registry` may declare
    some of them with another `Policy`. `on_reset` is called when they have diverged and are about
    to be replaced by the center.
    """

    def __init__(
        self,
        arrays: Arrays,
        registry: VariableRegistry | None = None,
        *,
        on_reset: Callable[[], None] | None = None,
        **options: Unpack[JobOptions],
    ) -> None:
        super().__init__(_ArrayReplica(arrays, registry or VariableRegistry(), on_reset), options)

    def step(self, learning_rate: float = math.nan) -> None:
        """Counts a step, and exchanges when that is due. The rate is only for the run's metrics."""
        self._before_step()
        self._after_step(learning_rate)

    def center(self) -> dict[str, Arena]:
        """A copy of the center as it is now."""
        arena = self._center_arena()
        self._replica.read(self._replica.frozen, arena)
        return {each.name: view(arena, each).copy() for each in self._replica.variables}

    def center_devices(self) -> dict[str, list[str]]:
        """Where each variable's center lives."""
        variables = self._replica.variables
        return {each.name: self._session.center_devices(i) for i, each in enumerate(variables)}
