"""A PyTorch module's tensors, as a replica. In a group, each rank's arenas hold its share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import SupportsFloat

import torch
from torch import nn

from easgd import _cuda, _packing
from easgd._cuda import Span
from easgd._entries import Entry, Inventory, is_sharded, places_in, reshard
from easgd._group import Group
from easgd._native import Error, InputError, Policy, hash_of_cells
from easgd._replica import Arena, Extras, Losses, Replica, Timer
from easgd._restart import Restart

Shares = list[list[Span]]
"""For each rank and each variable, the weights that the rank moves."""


def _local(tensor: torch.Tensor) -> torch.Tensor:
    """What this rank holds. Writing to it does not spoil a graph that has saved the tensor."""
    return (tensor.to_local() if is_sharded(tensor) else tensor).data


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def _shard_of(whole: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    if not is_sharded(like):
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(
        whole, like.device_mesh, like.placements, src_data_rank=None
    ).to_local()


class TensorReplica(Replica):
    def __init__(
        self, model: nn.Module, inventory: Inventory, restart: Restart, group: Group | None
    ) -> None:
        super().__init__(inventory.registry)
        self.entries = inventory.entries
        self._model, self._inventory, self._restart, self._group = model, inventory, restart, group
        self._rank = group.rank if group else 0
        if not any(self.entries[index].parameter is not None for index in self.unfrozen):
            raise InputError("the model has no parameter that requires a gradient")
        self.is_sharded = any(is_sharded(each.tensor()) for each in self.entries)
        self._late_losses: dict[torch.device, _cuda.LateLosses] = {}
        self._packer: _packing.ChangePacker | None = None
        self._host_words = torch.zeros(0)
        is_on_cpu = self.entries[self.unfrozen[0]].device.type == "cpu"
        self.threads = torch.get_num_threads() if is_on_cpu else 0
        self._leaders_alone = [
            [(0, each.size if rank == 0 else 0) for each in self.variables]
            for rank in range(group.size if group else 1)
        ]
        if not group:
            self.take_shares(self._leaders_alone)

    def take_shares(self, shares: Shares) -> None:
        self.shares = shares
        self._gpus = self._stage_on_gpus()
        on_gpus = {span: part for gpu in self._gpus.values() for span, part in gpu.views.items()}
        self._staged = [
            on_gpus.get(self._span(index), self._part(index, self.staging))
            for index in range(len(self.entries))
        ]

    def _span(self, index: int) -> Span:
        """Of an arena: this rank's share of a variable."""
        begin, end = self.shares[self._rank][index]
        return self.variables[index].offset + begin, self.variables[index].offset + end

    def _own_spans(self) -> list[slice]:
        return [slice(*self._span(index)) for index in self.unfrozen]

    def _part(self, index: int, arena: Arena) -> torch.Tensor:
        return torch.from_numpy(arena[slice(*self._span(index))])

    def _stage_on_gpus(self) -> dict[torch.device, _cuda.GpuStaging]:
        runs: dict[torch.device, list[list[Span]]] = {}
        goes_on_with = None
        for index in self.unfrozen:
            entry, (begin, end) = self.entries[index], self.shares[self._rank][index]
            if begin == end or not _cuda.is_gpu(entry.device):
                continue
            if goes_on_with != (entry.device, index, begin):
                runs.setdefault(entry.device, []).append([])
            runs[entry.device][-1].append(self._span(index))
            goes_on_with = (entry.device, index + 1, 0) if end == entry.variable.size else None
        if runs:
            spans = [(run[0][0], run[-1][1]) for own in runs.values() for run in own]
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

    def extras(self) -> Extras:
        return self._inventory.extras()

    @torch.no_grad()
    def _copy_out(self, index: int, share: Span, target: torch.Tensor) -> None:
        entry = self.entries[index]
        for values, put in (
            (entry.tensor(), torch.Tensor.copy_),
            (entry.remainder, torch.Tensor.add_),
        ):
            if values is None:
                continue
            values = _whole(values)  # Every rank takes part, whatever its share.
            if put is torch.Tensor.add_:
                values = values.to(target.device)
            if share == (0, entry.variable.size):
                put(target.view(values.shape), values)
            elif share[0] < share[1]:
                put(target, values.reshape(-1)[slice(*share)])

    def _assemble(self, index: int, shares: Shares, own: torch.Tensor) -> torch.Tensor:
        """A whole variable, from each rank's `own` share of it."""
        entry = self.entries[index]
        if not self._group:
            return own.view(entry.variable.shape)
        whole = torch.empty(entry.variable.size, dtype=torch.float32, device=entry.device)
        for rank, share in enumerate(shares):
            part = whole[slice(*share[index])]
            if len(part) > 0:
                self._group.broadcast(part.copy_(own) if rank == self._rank else part, rank)
        return whole.view(entry.variable.shape)

    def _wholes(self, indices: Sequence[int], arena: Arena) -> Iterator[tuple[Entry, torch.Tensor]]:
        for index in indices:
            yield self.entries[index], self._assemble(index, self.shares, self._part(index, arena))

    @staticmethod
    def _assign(entry: Entry, whole: torch.Tensor) -> None:
        tensor = entry.tensor()
        values = _shard_of(whole, tensor)
        if entry.remainder is None:
            _local(tensor).copy_(values)
        else:
            exact = _local(entry.remainder).copy_(values)
            exact.sub_(_local(tensor).copy_(exact))

    def read(self, indices: Sequence[int], arena: Arena) -> None:
        for index in indices:
            self._copy_out(index, self.shares[self._rank][index], self._part(index, arena))

    @torch.no_grad()
    def write(self, indices: Sequence[int], arena: Arena) -> None:
        self._reshard()
        for entry, whole in self._wholes(indices, arena):
            self._assign(entry, whole)

    def _reshard(self) -> None:
        if self.is_sharded:
            reshard(self._model)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Inside it the leader of a model that is not sharded writes only to its own copy."""
        group, self._group = self._group, None
        try:
            yield
        finally:
            self._group = group

    @contextmanager
    def _all_with_leader(self) -> Iterator[None]:
        usual, self.shares = self.shares, self._leaders_alone
        try:
            yield
        finally:
            self.shares = usual

    def read_all(self, arena: Arena | None) -> None:
        """Only the leader has an arena."""
        with self._all_with_leader():
            super().read_all(self.weights if arena is None else arena)

    def write_all(self, arena: Arena | None) -> None:
        with self._all_with_leader():
            super().write_all(self.weights if arena is None else arena)

    def _hash_of(self, index: int, scratch: Arena) -> int:
        """It is the leader's that counts."""
        with self._all_with_leader():
            self.read([index], scratch)
            return hash_of_cells(self.variables[index], *self.shares[self._rank][index], scratch)

    def store_weights(self, keeps_center_copy: bool) -> None:
        super().store_weights(keeps_center_copy)
        if self._packer:
            self._stage(range(len(self.entries)))
            self._packer.rebase()

    def offer_packing(self, bits: int, runs: Sequence[tuple[int, int, int, int]]) -> Arena | None:
        gpus = {self.entries[index].device for index in self.unfrozen}
        if len(gpus) > 1 or not self._gpus or self.is_sharded:
            return None
        named = [_packing.Run(*run) for run in runs]
        staged = [
            self._staged[index].narrow(0, begin - self.variables[index].offset, size)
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
            self._span(index)
            for index in self.exchanged_in(fragment)
            if self.variables[index].policy is Policy.AVERAGED
        ]
        for gpu in self._gpus.values():
            gpu.download(statistics, (self._host_words[words], self._packer.words[words]))

    def _stage(self, fragment: range) -> None:
        for entry in (self.entries[index] for index in self.frozen):
            if entry.tensor().requires_grad:
                raise Error(
                    f"{entry.variable.name} was frozen when the optimizer was wrapped, so it is "
                    "not exchanged; to unfreeze it later, pass trade_frozen=True"
                )
        for index in self.exchanged_in(fragment):
            self._copy_out(index, self.shares[self._rank][index], self._staged[index])

    def store_staging(self, fragment: range) -> None:
        for gpu in self._gpus.values():
            gpu.upload(self._span_of(fragment))

    def _span_of(self, fragment: range) -> Span:
        variables = self.variables[fragment.start : fragment.stop]
        return variables[0].offset, variables[-1].offset + variables[-1].size

    def staging_arrived(self, wait: bool) -> bool:
        has_arrived = all(gpu.arrived(wait) for gpu in self._gpus.values())
        if self._group and self.is_sharded:
            return not self._group.largest([not has_arrived])[0]
        return has_arrived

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
        self._reshard()
        for index in self.exchanged_in(fragment):
            entry = self.entries[index]
            tensor = entry.tensor()
            whole = self._assemble(index, self.shares, self._staged[index])
            pull = _shard_of(whole, tensor).to(entry.device)
            if entry.remainder is None:
                _local(tensor).sub_(pull)
            else:
                exact = _local(entry.remainder).sub_(pull).add_(_local(tensor))
                exact.sub_(_local(tensor).copy_(exact))

    def reset_state(self) -> None:
        for each in self._late_losses.values():
            each.forget()  # They are of the weights that diverged.
        self._restart.reset()

    def save_state(self, path: bytes) -> None:
        self._restart.save(path)

    def restore_state(self, path: bytes) -> None:
        self._restart.restore(path)

    @torch.no_grad()
    def set_aside(self, indices: Sequence[int]) -> Callable[[], None]:
        """Gives what puts those variables back as they are now."""
        entries = [self.entries[index] for index in indices]
        kept = [_local(each.tensor()).to("cpu", copy=True) for each in entries]

        @torch.no_grad()
        def put_back() -> None:
            self._reshard()
            for entry, values in zip(entries, kept, strict=True):
                _local(entry.tensor()).copy_(values)

        return put_back  # type: ignore[no-any-return]

    @torch.no_grad()
    def copy_into(self, arena: Arena, model: nn.Module) -> None:
        """The arena's variables and this model's frozen ones, into any model of the same kind."""
        reshard(model)
        theirs = {place.name: place.tensor() for place in places_in(model)}
        for variable in self.variables:
            if variable.name not in theirs or list(theirs[variable.name].shape) != variable.shape:
                raise InputError(f"that model has no {variable.name} of shape {variable.shape}")
        for entry, whole in self._wholes(self.unfrozen, arena):
            target = theirs[entry.variable.name]
            _local(target).copy_(_shard_of(whole, target))
        for entry in (self.entries[index] for index in self.frozen):
            if (target := theirs[entry.variable.name]) is not entry.tensor():
                _local(target).copy_(_shard_of(_whole(entry.tensor()), target))
