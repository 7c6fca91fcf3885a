"""A PyTorch module's tensors, under the names that its plain model has for them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import nn

from easgd._native import Error, InputError, Policy, Variable, VariableRegistry
from easgd._replica import Extras

_WEIGHT_LIMIT = 1e12
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module")
_TYPE_NAMES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def is_sharded(tensor: torch.Tensor) -> bool:
    """Whether it is a DTensor, as FSDP2's parameters are."""
    return hasattr(tensor, "device_mesh")


def bytes_of(tensor: torch.Tensor) -> npt.NDArray[np.uint8]:
    """A copy, since memory that NumPy has seen can never be resized."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
    return np.asarray(copy.view(-1).view(torch.uint8).numpy())


def reshard(model: nn.Module) -> None:
    """FSDP2 may be holding whole copies, which would outlive a change to the shards."""
    for module in model.modules():
        if hasattr(module, "_get_fsdp_state"):
            module.reshard()


class Place(NamedTuple):
    name: str
    owner: nn.Module
    attribute: str
    is_parameter: bool

    def tensor(self) -> torch.Tensor:
        return (self.owner._parameters if self.is_parameter else self.owner._buffers).get(
            self.attribute
        )


def places_in(module: nn.Module, prefix: str = "") -> Iterator[Place]:
    """A tied weight has several."""
    for key, tensor in module._parameters.items():
        if tensor is not None:
            yield Place(prefix + key, module, key, True)
    for key, tensor in module._buffers.items():
        if tensor is not None and key not in module._non_persistent_buffers_set:
            yield Place(prefix + key, module, key, False)
    is_parallel = isinstance(module, (nn.parallel.DistributedDataParallel, nn.DataParallel))
    for key, child in module._modules.items():
        is_wrapped = key in _WRAPPED or (is_parallel and key == "module")
        if child is not None:
            yield from places_in(child, prefix if is_wrapped else f"{prefix}{key}.")


@dataclass
class Entry:
    variable: Variable
    place: Place
    device: torch.device
    dtype: torch.dtype
    parameter: torch.Tensor | None
    """The object that the optimizer moves. A buffer's may be replaced."""
    remainder: torch.Tensor | None = None
    """What 16 bits cannot hold of the weight. Without it, small pulls would round to nothing."""

    def tensor(self) -> torch.Tensor:
        # FSDP2 puts a whole copy in the shard's place from time to time.
        is_swapped = self.parameter is not None and is_sharded(self.parameter)
        found = self.parameter if is_swapped else self.place.tensor()
        if (
            found is None
            or (found.device, found.dtype) != (self.device, self.dtype)
            or (self.parameter is not None and found is not self.parameter)
            or list(found.shape) != self.variable.shape
        ):
            raise Error(
                f"{self.variable.name} was moved, cast or replaced after the optimizer was "
                "wrapped; call model.to(), fully_shard() and the like first"
            )
        return found


def _check_is_supported(name: str, tensor: torch.Tensor) -> None:
    kinds = {kind.__name__ for kind in type(tensor).__mro__}
    if (
        kinds & {"ShardedTensor", "FlatParameter"}
        or hasattr(tensor, "_fsdp_flattened")
        or hasattr(tensor, "ds_id")
    ):
        raise InputError(
            f"{name} is sharded by FSDP1 or DeepSpeed, which hide each weight's shape; use "
            "torch.distributed.fsdp.fully_shard"
        )
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise InputError(f"{name} has no values yet; load them, or run a batch, before wrapping")
    if tensor.layout != torch.strided or tensor.is_complex():
        raise InputError(f"{name} is sparse or complex, but the center holds dense real numbers")


def _is_variable(place: Place) -> bool:
    tensor = place.tensor()
    if not tensor.is_floating_point() or tensor.numel() == 0:
        return False
    if place.is_parameter:
        return True
    # A quantizer resizes its buffers, and a mask has infinities and is the same everywhere.
    is_quantizer = any(".quantization." in kind.__module__ for kind in type(place.owner).__mro__)
    is_expanded = any(
        stride == 0 and size > 1 for stride, size in zip(tensor.stride(), tensor.shape, strict=True)
    )
    return not (is_quantizer or is_expanded) and bool(tensor.float().abs().max() <= _WEIGHT_LIMIT)


class Inventory:
    """Each tensor that the model saves is a variable, another name for one, or stays local."""

    def __init__(self, model: nn.Module, trade_frozen: bool) -> None:
        reshard(model)
        self.registry = VariableRegistry()
        self.entries: list[Entry] = []
        self._aliases: dict[str, str] = {}
        self._local: list[Place] = []
        saved = {id(each) for each in model.state_dict(keep_vars=True).values()}
        names: dict[int, str] = {}
        for place in sorted(places_in(model), key=lambda each: not each.is_parameter):
            tensor = place.tensor()
            if not place.is_parameter and id(tensor) not in saved:
                continue
            _check_is_supported(place.name, tensor)
            if id(tensor) in names:
                self._aliases[place.name] = names[id(tensor)]
            elif _is_variable(place):
                names[id(tensor)] = place.name
                self._add(place, tensor.requires_grad or trade_frozen)
            elif tensor.dtype in _TYPE_NAMES and not is_sharded(tensor):
                self._local.append(place)
        former = getattr(model, "_orig_mod", model)
        self._former_names = {
            names[id(tensor)]: name
            for name, tensor in (*former.named_parameters(), *former.named_buffers())
            if names.get(id(tensor), name) != name
        }

    def _add(self, place: Place, moves: bool) -> None:
        tensor = place.tensor()
        policy = (
            Policy.AVERAGED
            if not place.is_parameter
            else Policy.ELASTIC
            if moves
            else Policy.FROZEN
        )
        variable = self.registry.get_variable(place.name, list(tensor.shape), policy)
        entry = Entry(
            variable, place, tensor.device, tensor.dtype, tensor if place.is_parameter else None
        )
        if tensor.element_size() < 4 and policy is not Policy.FROZEN:
            entry.remainder = torch.zeros_like(tensor, dtype=torch.float32)
        self.entries.append(entry)

    def extras(self) -> Extras:
        tensors = {place.name: place.tensor() for place in self._local}
        buffers = {
            name: (_TYPE_NAMES[each.dtype], list(each.shape), bytes_of(each).tobytes())
            for name, each in tensors.items()
            if each is not None
        }
        return Extras(self._aliases, self._former_names, buffers)
