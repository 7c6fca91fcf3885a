"""What the C++ client asks of weights that Python owns."""

import contextlib
import mmap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from easgd._native import Policy, Variable, VariableRegistry, hash_of_cells

Arena = npt.NDArray[np.float32]

# Linux's, which Python does not name.
_MAP_NORESERVE = 0x4000
_MADV_WIPEONFORK = 18


def view(arena: Arena, variable: Variable) -> Arena:
    return arena[variable.offset : variable.offset + variable.size].reshape(variable.shape)


class HostMemory:
    """Zeros that take memory only once they are written, and never in a data loader's process."""

    def __init__(self, size: int) -> None:
        self._pages = mmap.mmap(-1, max(4 * size, 1), mmap.MAP_PRIVATE | _MAP_NORESERVE)
        with contextlib.suppress(OSError):
            self._pages.madvise(_MADV_WIPEONFORK)
        self.arena: Arena = np.frombuffer(self._pages, np.float32, size)

    def release(self) -> None:
        self._pages.madvise(mmap.MADV_DONTNEED)


class Losses(NamedTuple):
    """The means of some batches."""

    loss: float
    accuracy: float
    batches: int


class Extras(NamedTuple):
    """What a model file needs beside the variables, as in easgd/storage/safetensors.h."""

    aliases: dict[str, str]
    former_names: dict[str, str]
    buffers: dict[str, tuple[str, list[int], bytes]]


class Timer(Protocol):
    """Measures the time between two points in a device's work. No call blocks."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def seconds(self) -> float | None:
        """None until the device has reached the stop."""


class Replica(ABC):
    """Moves weights to and from arenas of float32 on the host. It holds no rule of its own.

    worker/replica.h has the contract of each method that C++ calls.
    """

    def __init__(self, registry: VariableRegistry) -> None:
        self.registry = registry
        self.variables = registry.variables
        self.frozen = [i for i, each in enumerate(self.variables) if each.policy is Policy.FROZEN]
        self.unfrozen = sorted(set(range(len(self.variables))) - set(self.frozen))
        self._memories = [HostMemory(registry.arena_size) for _ in range(3)]
        self.weights, self.staging, self.center_copy = (each.arena for each in self._memories)
        self.threads = 1
        """That a step uses on the CPU; 0 if it runs on a GPU."""

    def exchanged_in(self, fragment: range) -> list[int]:
        """A fragment is a range of the registry's variables. These are not frozen."""
        return [index for index in self.unfrozen if index in fragment]

    def new_arena(self) -> Arena:
        return HostMemory(self.registry.arena_size).arena

    @abstractmethod
    def read(self, indices: Sequence[int], arena: Arena) -> None:
        """Copies those variables into an arena."""

    @abstractmethod
    def write(self, indices: Sequence[int], arena: Arena) -> None:
        """Copies an arena into those variables."""

    def read_all(self, arena: Arena) -> None:
        self.read(range(len(self.variables)), arena)

    def write_all(self, arena: Arena) -> None:
        self.write(range(len(self.variables)), arena)

    def fetch_weights(self) -> None:
        self.read(self.unfrozen, self.weights)

    def store_weights(self, keeps_center_copy: bool) -> None:
        self.write(self.unfrozen, self.weights)
        for span in self._own_spans() if keeps_center_copy else ():
            self.center_copy[span] = self.weights[span]

    def _own_spans(self) -> list[slice]:
        """Of an arena: what this process exchanges."""
        variables = (self.variables[index] for index in self.unfrozen)
        return [slice(each.offset, each.offset + each.size) for each in variables]

    def expect_weights(self) -> None:
        self._memories[1].release()

    def release_weights(self) -> None:
        self._memories[0].release()

    def keep_last_center(self) -> None:
        """In `weights`, once the job is over."""
        for each in self._memories:
            each.release()
        self.fetch_weights()

    def fetch_frozen(self) -> None:
        self.read(self.frozen, self.weights)

    def store_frozen(self) -> None:
        self.write(self.frozen, self.weights)

    def hash_frozen(self) -> int:
        scratch, total = HostMemory(self.registry.arena_size), 0
        for index in self.frozen:
            total += self._hash_of(index, scratch.arena)
            scratch.release()
        return total % 2**64

    def _hash_of(self, index: int, scratch: Arena) -> int:
        self.read([index], scratch)
        return hash_of_cells(self.variables[index], 0, self.variables[index].size, scratch)

    def extras(self) -> Extras:
        return Extras({}, {}, {})

    def take_snapshot(self, fragment: range) -> None:
        """Starts to copy the fragment's variables that are not frozen into `staging`."""
        self.read(self.exchanged_in(fragment), self.staging)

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

    def save_state(self, path: bytes) -> None:  # noqa: B027
        """The optimizer's, if it knows how."""

    def restore_state(self, path: bytes) -> None:  # noqa: B027
        """Is called on joining a run that has taken steps."""
