"""What the C++ client asks of weights that Python owns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from easgd._native import Policy, Variable, VariableRegistry

Arena = npt.NDArray[np.float32]


def view(arena: Arena, variable: Variable) -> Arena:
    return arena[variable.offset : variable.offset + variable.size].reshape(variable.shape)


class Losses(NamedTuple):
    """The means of some batches."""

    loss: float
    accuracy: float
    batches: int


class Timer(Protocol):
    """Measures the time between two points in a device's work. No call blocks."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def seconds(self) -> float | None:
        """None until the device has reached the stop."""


class Replica(ABC):
    """Moves weights to and from two arenas of float32 on the host. It holds no rule of its own."""

    def __init__(self, registry: VariableRegistry) -> None:
        self.registry = registry
        self._unfrozen = [
            i for i, each in enumerate(registry.variables) if each.policy is not Policy.FROZEN
        ]
        self.weights = self.new_arena()
        self.staging = self.new_arena()
        self.threads = 1
        """That a step uses on the CPU; 0 if it runs on a GPU."""

    def exchanged_in(self, fragment: range) -> list[int]:
        """A fragment is a range of the registry's variables. These are not frozen."""
        return [index for index in self._unfrozen if index in fragment]

    def new_arena(self) -> Arena:
        return np.zeros(self.registry.arena_size, np.float32)

    @abstractmethod
    def fetch_weights(self) -> None:
        """Copies every variable into `weights`."""

    @abstractmethod
    def store_weights(self) -> None:
        """Copies `weights` into every variable."""

    @abstractmethod
    def take_snapshot(self, fragment: range) -> None:
        """Starts to copy the fragment's variables that are not frozen into `staging`."""

    def offer_packing(self, bits: int, runs: Sequence[tuple[int, int, int, int]]) -> Arena | None:
        """Where its words will arrive, if it rounds its changes on its device."""
        return None

    def pack_changes(self, fragment: range) -> None:
        """In place of `take_snapshot`, once that offer has been taken."""
        raise NotImplementedError

    def store_staging(self, fragment: range) -> None:  # noqa: B027
        """Starts to send its part of `staging` to where `subtract_staging` reads it."""

    def staging_arrived(self, wait: bool) -> bool:
        """Whether the last snapshot, or what `store_staging` sent, is complete."""
        return True

    def make_timer(self) -> Timer | None:
        """None if the steps run on the host."""
        return None

    def late_losses(self, wait: bool) -> Iterable[Losses]:
        """Those that have come from a device since the last call; with `wait`, all."""
        return ()

    @abstractmethod
    def subtract_staging(self, fragment: range) -> None:
        """From the fragment's variables that are not frozen."""

    @abstractmethod
    def reset_state(self) -> None:
        """Makes the optimizer forget what it has learnt, because the weights have diverged."""
