"""A PyTorch module's tensors, as a replica."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import SupportsFloat

import torch
from torch import nn

from easgd import _cuda, _packing
from easgd._native import Error, InputError, Policy, Variable, VariableRegistry
from easgd._optimizers import JointOptimizer
from easgd._replica import Arena, Losses, Replica, Timer, view

_WEIGHT_LIMIT = 1e12


@dataclass
class Entry:
    variable: Variable
    owner: nn.Module
    attribute: str
    device: torch.device
    dtype: torch.dtype
    parameter: torch.Tensor | None
    """The object that the optimizer moves. A buffer's may be replaced."""
    remainder: torch.Tensor | None = None
    """What 16 bits cannot hold of the weight. Without it, small pulls would round to nothing."""

    def tensor(self) -> torch.Tensor:
        found: torch.Tensor = getattr(self.owner, self.attribute)
        if (
            (found.device, found.dtype) != (self.device, self.dtype)
            or (self.parameter is not None and found is not self.parameter)
            or list(found.shape) != self.variable.shape
        ):
            raise Error(
                f"{self.variable.name} was moved, cast or replaced after the optimizer was "
                "wrapped; call model.to() and the like first"
            )
        return found


def _check_is_plain(name: str, tensor: torch.Tensor) -> None:
    kinds = {kind.__name__ for kind in type(tensor).__mro__}
    if (
        kinds & {"DTensor", "ShardedTensor", "FlatParameter"}
        or hasattr(tensor, "_fsdp_flattened")
        or hasattr(tensor, "ds_id")
    ):
        raise InputError(f"{name} is sharded, but each easgd worker must hold the whole model")
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise InputError(f"{name} has no values yet; load them, or run a batch, before wrapping")
    if tensor.layout != torch.strided or tensor.is_complex():
        raise InputError(f"{name} is sparse or complex, but the center holds dense real numbers")


def _shared_tensors(model: nn.Module) -> Iterator[tuple[str, torch.Tensor, bool]]:
    """Each once, however it is tied, and whether it is a parameter."""
    saved = model.state_dict(keep_vars=True).keys()
    parameters = [(name, tensor, True) for name, tensor in model.named_parameters()]
    buffers = [(name, tensor, False) for name, tensor in model.named_buffers() if name in saved]
    for name, tensor, is_parameter in (*parameters, *buffers):
        _check_is_plain(name, tensor)
        if not tensor.is_floating_point() or tensor.numel() == 0:
            continue
        # A buffer with infinities is a mask, which is the same everywhere.
        if is_parameter or bool(tensor.float().abs().max() <= _WEIGHT_LIMIT):
            yield name, tensor, is_parameter


class TensorReplica(Replica):
    def __init__(
        self, model: nn.Module, optimizer: torch.optim.Optimizer, trade_frozen: bool
    ) -> None:
        registry = VariableRegistry()
        self.entries = []
        for name, tensor, is_parameter in _shared_tensors(model):
            moves = tensor.requires_grad or trade_frozen
            policy = (
                Policy.AVERAGED if not is_parameter else Policy.ELASTIC if moves else Policy.FROZEN
            )
            path, _, attribute = name.rpartition(".")
            variable = registry.get_variable(name, list(tensor.shape), policy)
            entry = Entry(
                variable,
                model.get_submodule(path),
                attribute,
                tensor.device,
                tensor.dtype,
                tensor if is_parameter else None,
            )
            if tensor.element_size() < 4 and policy is not Policy.FROZEN:
                entry.remainder = torch.zeros_like(tensor, dtype=torch.float32)
            self.entries.append(entry)
        super().__init__(registry)
        self._optimizers = optimizer.parts if isinstance(optimizer, JointOptimizer) else [optimizer]
        self._starting_empty = [each for each in self._optimizers if not each.state]
        self._exchanged = [
            each for each in self.entries if each.variable.policy is not Policy.FROZEN
        ]
        self._frozen = [each for each in self.entries if each.variable.policy is Policy.FROZEN]
        if not any(each.parameter is not None for each in self._exchanged):
            raise InputError("the model has no parameter that requires a gradient")
        self.check_groups(optimizer.param_groups)

        self._late_losses: dict[torch.device, _cuda.LateLosses] = {}
        self._gpus = self._stage_on_gpus()
        on_gpus = {name: part for gpu in self._gpus.values() for name, part in gpu.views.items()}
        self._staged = [
            on_gpus.get(each.variable.name, torch.from_numpy(view(self.staging, each.variable)))
            for each in self.entries
        ]
        self._packer: _packing.ChangePacker | None = None
        self._host_words = torch.zeros(0)
        self.threads = torch.get_num_threads() if self._exchanged[0].device.type == "cpu" else 0

    def _stage_on_gpus(self) -> dict[torch.device, _cuda.GpuStaging]:
        def gpu_of(entry: Entry) -> torch.device | None:
            is_exchanged = entry.variable.policy is not Policy.FROZEN
            return entry.device if is_exchanged and _cuda.is_gpu(entry.device) else None

        runs: dict[torch.device, list[list[Variable]]] = {}
        for gpu, entries in groupby(self.entries, gpu_of):
            if gpu is not None:
                runs.setdefault(gpu, []).append([each.variable for each in entries])
        if runs:
            spans = [_cuda.span_of(run) for own in runs.values() for run in own]
            self.staging = _cuda.pinned_arena(self.registry.arena_size, spans, list(runs))
        return {gpu: _cuda.GpuStaging(gpu, own, self.staging) for gpu, own in runs.items()}

    def check_groups(self, groups: list[dict[str, list[torch.Tensor]]]) -> None:
        ours = {id(each.parameter) for each in self.entries}
        for group in groups:
            if any(
                id(each) not in ours and each.requires_grad and each.numel()
                for each in group["params"]
            ):
                raise InputError(
                    "the optimizer has a parameter that the model lacks, and that would never be "
                    "exchanged; pass a module that holds them all, such as an nn.ModuleList"
                )

    def check_unmoved(self) -> None:
        """A glance, for every step. Each exchange looks at all."""
        self.entries[0].tensor()

    @torch.no_grad()
    def fetch_weights(self) -> None:
        for entry in self.entries:
            exact = entry.tensor() if entry.remainder is None else entry.tensor() + entry.remainder
            torch.from_numpy(view(self.weights, entry.variable)).copy_(exact)

    @torch.no_grad()
    def store_weights(self) -> None:
        for entry in self.entries:
            center = torch.from_numpy(view(self.weights, entry.variable))
            if entry.remainder is None:
                entry.tensor().copy_(center)
            else:
                self._round_into(entry, entry.remainder.copy_(center))
        if self._packer:
            self._stage(range(len(self.entries)))
            self._packer.rebase()

    @staticmethod
    def _round_into(entry: Entry, exact: torch.Tensor) -> None:
        exact.sub_(entry.tensor().copy_(exact))

    def offer_packing(self, bits: int, runs: Sequence[tuple[int, int, int, int]]) -> Arena | None:
        gpus = {entry.device for entry in self._exchanged}
        if len(gpus) > 1 or not self._gpus:
            return None
        named = [_packing.Run(*run) for run in runs]
        staged = [
            self._staged[index]
            .view(-1)
            .narrow(0, begin - self.entries[index].variable.offset, size)
            for index, begin, size, _ in named
        ]
        self._packer = _packing.ChangePacker(bits, named, staged)
        size = len(self._packer.words)
        words = _cuda.pinned_arena(size, [(0, size)], list(gpus))
        self._host_words = torch.from_numpy(words)
        return words

    def take_snapshot(self, fragment: range) -> None:
        self._stage(fragment)
        if self._packer:  # Only a last exchange, of every fragment, is not packed.
            self._packer.rebase()
        for gpu in self._gpus.values():
            gpu.download([self._span_of(fragment)])

    def pack_changes(self, fragment: range) -> None:
        assert self._packer
        self._stage(fragment)
        words = slice(*self._packer.pack(fragment))
        statistics = [
            _cuda.span_of([entry.variable])
            for entry in self.entries[fragment.start : fragment.stop]
            if entry.variable.policy is Policy.AVERAGED
        ]
        for gpu in self._gpus.values():
            gpu.download(statistics, (self._host_words[words], self._packer.words[words]))

    @torch.no_grad()
    def _stage(self, fragment: range) -> None:
        for entry in self._frozen:
            if entry.tensor().requires_grad:
                raise Error(
                    f"{entry.variable.name} was frozen when the optimizer was wrapped, so it is "
                    "not exchanged; to unfreeze it later, pass trade_frozen=True"
                )
        for index in self.exchanged_in(fragment):
            entry, staged = self.entries[index], self._staged[index]
            staged.copy_(entry.tensor())
            if entry.remainder is not None:
                staged.add_(entry.remainder.to(staged.device))

    def store_staging(self, fragment: range) -> None:
        for gpu in self._gpus.values():
            gpu.upload(self._span_of(fragment))

    def _span_of(self, fragment: range) -> _cuda.Span:
        return _cuda.span_of(
            [each.variable for each in self.entries[fragment.start : fragment.stop]]
        )

    def staging_arrived(self, wait: bool) -> bool:
        return all(gpu.arrived(wait) for gpu in self._gpus.values())

    def make_timer(self) -> Timer | None:
        return _cuda.GpuTimer(next(iter(self._gpus))) if self._gpus else None

    def read_later(self, loss: SupportsFloat, accuracy: SupportsFloat) -> bool:
        """Takes them if either is on a GPU, where reading it now would wait for the batch."""
        for value in (loss, accuracy):
            if isinstance(value, torch.Tensor) and _cuda.is_gpu(value.device):
                if value.device not in self._late_losses:
                    self._late_losses[value.device] = _cuda.LateLosses(value.device)
                self._late_losses[value.device].add(loss, accuracy)
                return True
        return False

    def late_losses(self, wait: bool) -> Iterator[Losses]:
        for each in self._late_losses.values():
            yield from each.take(wait)

    @torch.no_grad()
    def subtract_staging(self, fragment: range) -> None:
        if self._packer:
            self._packer.subtract_staged(fragment)
        for index in self.exchanged_in(fragment):
            entry, staged = self.entries[index], self._staged[index]
            pull = staged.to(entry.device)
            if entry.remainder is None:
                entry.tensor().sub_(pull)
            else:
                self._round_into(entry, entry.remainder.sub_(pull).add_(entry.tensor()))

    def reset_state(self) -> None:
        for each in self._late_losses.values():
            each.forget()  # They are of the weights that diverged.
        for optimizer in self._starting_empty:
            optimizer.state.clear()
        for state in (own for each in self._optimizers for own in each.state.values()):
            for value in state.values():
                if isinstance(value, torch.Tensor):
                    value.zero_()

    @torch.no_grad()
    def copy_into(self, arena: Arena, model: nn.Module | None) -> None:
        """Into another model of the same kind, or else this one."""
        theirs = model.state_dict(keep_vars=True) if model is not None else {}
        for entry in self.entries:
            name = entry.variable.name
            target = entry.tensor() if model is None else theirs.get(name)
            if target is None or list(target.shape) != entry.variable.shape:
                raise InputError(f"that model has no {name} of shape {entry.variable.shape}")
            target.copy_(torch.from_numpy(view(arena, entry.variable)))
