"""The ranks of a DDP or FSDP2 model, which together are one worker."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from easgd._entries import is_sharded
from easgd._native import InputError
from easgd._owners import instances_of

_Kind = TypeVar("_Kind")
_FRAME_BYTES = 1024
_LENGTH_BYTES = 8
_LEADERS_TIME = timedelta(days=365)
"""The leader has deadlines of its own, and its death closes the connections."""


def _has_peers() -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1)


def _ranks_of(group: Any) -> list[int]:
    return sorted(dist.get_process_group_ranks(group))


def ranks_sharing(model: nn.Module, given: Any = None) -> list[int]:
    """Those that keep their copies or shards of the model in step, if there are several."""
    if not _has_peers():
        return []
    parameters = {id(each): each for each in model.parameters()}
    sets = {
        tuple(_ranks_of(each.process_group))
        for each in instances_of(DistributedDataParallel)
        if "module" in vars(each).get("_modules", ())
        and any(id(own) in parameters for own in each.module.parameters())
    }
    meshes = {each.device_mesh for each in parameters.values() if is_sharded(each)}
    sets |= {tuple(sorted(each.mesh.flatten().tolist())) for each in meshes}
    if given is not None:
        sets.add(tuple(_ranks_of(given)))
    widest = max(sets, key=len, default=())
    if not all(set(each) <= set(widest) for each in sets):
        raise InputError(
            "parts of the model are shared with different ranks; pass the process group of them "
            "all as group="
        )
    return list(widest) if len(widest) > 1 else []


class Group:
    """Every rank must make the same calls, in the same order. The first is the leader."""

    def __init__(self, ranks: Sequence[int], timeout_seconds: float) -> None:
        self.ranks = list(ranks)
        self.rank = self.ranks.index(dist.get_rank())
        self.size = len(ranks)
        self.is_world = self.size == dist.get_world_size()
        self._arrivals = self._new(backend="gloo", timeout=timedelta(seconds=timeout_seconds))
        self._on_host = self._new(backend="gloo", timeout=_LEADERS_TIME)
        self._on_device = dist.group.WORLD if self.is_world else self._new()

    def _new(self, **options: Any) -> Any:
        if not self.is_world:
            options["use_local_synchronization"] = True
        return dist.new_group(self.ranks, **options)

    def largest(self, numbers: Sequence[int]) -> list[int]:
        """Of each, over the ranks. It waits only for the timeout."""
        values = torch.tensor(numbers, device="cpu")
        dist.all_reduce(values, dist.ReduceOp.MAX, self._arrivals)
        return list(values.tolist())

    def broadcast(self, tensor: torch.Tensor, source: int = 0) -> None:
        group = self._on_host if tensor.device.type == "cpu" else self._on_device
        dist.broadcast(tensor, self.ranks[source], group)

    def share(self, value: Any = None) -> Any:
        """The leader's value. A small one takes one message."""
        if self.rank == 0:
            body = pickle.dumps(value)
            data = len(body).to_bytes(_LENGTH_BYTES, "little") + body
            self._pass(bytearray(data[:_FRAME_BYTES].ljust(_FRAME_BYTES)))
            self._pass(bytearray(data[_FRAME_BYTES:]))
            return value
        frame = self._pass(bytearray(_FRAME_BYTES))
        size = _LENGTH_BYTES + int.from_bytes(frame[:_LENGTH_BYTES], "little")
        rest = self._pass(bytearray(max(size - _FRAME_BYTES, 0)))
        return pickle.loads((frame + rest)[_LENGTH_BYTES:size])

    def _pass(self, data: bytearray) -> bytearray:
        if data:
            self.broadcast(torch.frombuffer(data, dtype=torch.uint8))
        return data

    def gather(self, value: _Kind) -> list[_Kind]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self._on_host)
        return values
