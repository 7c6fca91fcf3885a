"""Keeps the optimizer's state for a worker that comes back."""

from __future__ import annotations

import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from easgd import _files, _saved_state
from easgd._entries import Entry, is_sharded
from easgd._group import Group
from easgd._native import warn
from easgd._registered import Registered


def _is_plain(value: Any) -> bool:
    try:
        _saved_state.encode(value, [])
    except TypeError:
        return False
    return True


def _same(one: Any, other: Any) -> bool:
    return repr(one) == repr(other)  # A tensor has no plain equality.


class Restart:
    """In a group, every rank must call `save` and `restore`."""

    def __init__(
        self,
        optimizers: Sequence[torch.optim.Optimizer],
        entries: Sequence[Entry],
        group: Group | None,
    ) -> None:
        self._optimizers, self._group = optimizers, group
        self._rank = group.rank if group else 0
        self._parameters = {
            e.variable.name: e.parameter for e in entries if e.parameter is not None
        }
        self._is_sharded = any(map(is_sharded, self._parameters.values()))
        self._starting_empty = [each for each in optimizers if not each.state]
        self._first_settings = self._settings()
        self.registered = Registered()
        self._has_warned = False
        self._may_restore = True
        self.path: bytes | None = None
        """As the C++ client names the optimizer's file. Ours lie beside it."""
        self.is_back = False
        """Whether the run had taken steps when this process joined."""
        self.was_reset = False

    def _file(self, suffix: str = ".npz") -> str:
        assert self.path
        rank = f".{self._rank}" if self._rank else ""
        return os.path.splitext(os.fsdecode(self.path))[0] + rank + suffix

    def note_joined(self, path: bytes | None, job_steps: int) -> None:
        self.path = path
        if path:
            self.registered.open(self._file(".objects"), job_steps, self.is_back)

    def _groups(self) -> list[dict[str, Any]]:
        return [group for each in self._optimizers for group in each.param_groups]

    def _settings(self) -> list[dict[str, Any]]:
        """Some optimizers keep state among these. The rate is a scheduler's."""
        return [
            {
                key: value
                for key, value in group.items()
                if key not in ("params", "lr", "initial_lr") and _is_plain(value)
            }
            for group in self._groups()
        ]

    def _identity(self) -> dict[str, Any]:
        """A saved state is of no use unless this is the same."""
        names = {id(parameter): name for name, parameter in self._parameters.items()}
        return {
            "optimizer": [type(each).__name__ for each in self._optimizers],
            "parameters": [
                sorted(
                    [names[id(each)], *each.shape] for each in group["params"] if id(each) in names
                )
                for group in self._groups()
            ][: len(self._first_settings)],
            "number of shards": self._group.size if self._group and self._is_sharded else 1,
        }

    def _states(self) -> dict[str, Any]:
        """By parameter: each value, and where it belongs."""

        def placed(value: Any, parameter: torch.Tensor) -> tuple[str, Any]:
            if not isinstance(value, torch.Tensor):
                return "host", value
            if not is_sharded(value):
                return "device" if value.device == parameter.device else "host", value
            if (value.shape, value.placements) != (parameter.shape, parameter.placements):
                raise TypeError("it is not sharded as its parameter is")
            return "shard", value.to_local()

        return {
            name: {key: placed(value, parameter) for key, value in state[parameter].items()}
            for state in (each.state for each in self._optimizers)
            for name, parameter in self._parameters.items()
            if parameter in state
        }

    def save(self, path: bytes) -> None:
        self.path, self._may_restore = path, False
        stamp = secrets.token_hex(8)
        self.registered.save()
        stamp = self._group.share(stamp) if self._group else stamp
        if self._rank == 0 or self._is_sharded:
            self._write(stamp)

    def save_alone(self) -> None:
        """When other ranks may be dead. New shards would then spoil the last whole set."""
        self.registered.save()
        if self.path and self._rank == 0 and not self._is_sharded:
            self._write(stamp="")

    def _write(self, stamp: str) -> None:
        """The shards' files are used only if all have the same stamp."""
        try:
            state = {
                "stamp": stamp,
                "identity": self._identity(),
                "first_settings": self._first_settings,
                "settings": self._settings(),
                "states": self._states(),
            }
            _saved_state.write(self._file(), state)
        except (OSError, TypeError) as failure:
            if not self._has_warned:
                warn(f"cannot save the optimizer's state: {failure}")
            self._has_warned = True

    def _read(self) -> Any:
        try:
            return _saved_state.read(self._file()) if _files.exists(self._file()) else None
        except _saved_state.READ_FAILURES as failure:
            warn(f"cannot use the optimizer's state in {self._file()}: {failure}")
            return None

    def restore(self, path: bytes) -> None:
        if not self._may_restore:
            return
        self.path, self.is_back, self._may_restore = path, True, False
        reads = self._rank == 0 or self._is_sharded
        saved = self._read() if reads else None
        for key, value in self._identity().items():
            if saved and saved["identity"].get(key) != value:
                warn(f"the saved optimizer's state is not used, since the {key} changed")
                saved = None
        if self._group and not self._is_sharded:
            saved = self._group.share(saved)
        elif self._group and len(set(self._group.gather(saved and saved["stamp"]))) > 1:
            saved = None  # A rank was killed as it saved, or is on another machine now.
        if saved:
            self._load(saved)

    def stop_restoring(self) -> None:
        self._may_restore = False

    def _load(self, saved: Mapping[str, Any]) -> None:
        def placed(place: str, value: Any, parameter: torch.Tensor) -> Any:
            if place == "host":
                return value
            if place == "device":  # A fused kernel needs the parameter's own strides.
                is_alike = value.shape == parameter.shape and not is_sharded(parameter)
                if not is_alike:
                    return value.to(parameter.device)
                return torch.empty_like(parameter, dtype=value.dtype).copy_(value)
            shard = torch.zeros_like(parameter, dtype=value.dtype)
            shard.to_local().copy_(value)
            return shard

        for optimizer in self._optimizers:
            own = {id(each) for group in optimizer.param_groups for each in group["params"]}
            for name, parameter in self._parameters.items():
                if id(parameter) in own and (state := saved["states"].pop(name, None)):
                    optimizer.state[parameter] = {
                        key: placed(place, value, parameter)
                        for key, (place, value) in state.items()
                    }
        settings = (self._first_settings, saved["first_settings"], saved["settings"])
        for group, first, first_then, last in zip(self._groups(), *settings, strict=False):
            for key, value in last.items():
                # What the script now sets otherwise wins.
                if _same(first.get(key), first_then.get(key)) and not _same(group.get(key), value):
                    group[key] = value

    def without_state(self) -> list[torch.optim.Optimizer]:
        """Those that have learnt nothing yet."""
        return [
            each
            for each in self._optimizers
            if self.was_reset or not any(own and own.get("step", 1) for own in each.state.values())
        ]

    def reset(self) -> None:
        self.was_reset = True
        for optimizer in self._optimizers:
            # PyTorch's make their state anew, and some would never recover from zeros.
            is_lazy = type(optimizer).__module__.startswith("torch.optim.") and not isinstance(
                optimizer, torch.optim.Adagrad
            )
            if is_lazy or optimizer in self._starting_empty:
                optimizer.state.clear()
            for state in optimizer.state.values():
                for value in state.values():
                    if isinstance(value, torch.Tensor):
                        value.zero_()
