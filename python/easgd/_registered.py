"""Keeps the state of the objects that a script has registered, for a worker that comes back."""

from __future__ import annotations

import contextlib
import json
import time
from typing import Any

import torch

from easgd import _files, _saved_state
from easgd._native import InputError, warn

_SECONDS_BETWEEN_SAVES = 1
_SHARE_OF_TIME = 0.01


def _groups_of(scheduler: Any) -> list[dict[str, Any]]:
    return list(getattr(getattr(scheduler, "optimizer", None), "param_groups", ()))


class Registered:
    """Each save is a file that is named by the job's steps.

    A job that has died whole goes back to its last checkpoint, and the objects must go with it.
    So the saves since then are all kept.
    """

    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._saved: dict[str, Any] = {}
        self._folder = ""
        self._job_steps = 0
        self._next_save = 0.0
        self._has_warned = False
        self.has_restored_scheduler = False

    def _saves(self) -> list[int]:
        """Their steps, the oldest first."""
        stems = [name.removesuffix(".npz") for name in _files.names_in(self._folder)]
        return sorted(int(stem) for stem in stems if stem.isdigit())

    def _file(self, steps: int) -> str:
        return f"{self._folder}/{steps}.npz"

    def open(self, folder: str, job_steps: int, is_back: bool) -> None:
        self._folder, self._job_steps = folder, job_steps
        try:
            for steps in self._saves():
                if steps > job_steps or not is_back:
                    _files.remove(self._file(steps))
            for steps in self._saves()[-1:]:
                self._saved = _saved_state.read(self._file(steps))
        except _saved_state.READ_FAILURES as failure:
            warn(f"cannot use the registered objects' state in {folder}: {failure}")

    def add(self, name: str | None, stateful: Any) -> None:
        kind = type(stateful).__name__
        if not all(hasattr(stateful, each) for each in ("state_dict", "load_state_dict")):
            raise TypeError(f"a {kind} has no state_dict() and load_state_dict() to keep it by")
        if name is None:
            name = f"{kind} {sum(each.startswith(kind + ' ') for each in self._objects)}"
        if name in self._objects:
            raise InputError(f"{name} is registered already")
        try:
            _saved_state.encode(stateful.state_dict(), [])
        except TypeError as failure:
            raise InputError(f"the state of that {kind} cannot be saved: {failure}") from None
        self._objects[name] = stateful
        if saved := self._saved.pop(name, None):
            stateful.load_state_dict(saved["state"])
            # Most schedulers go on from the groups' rates, and loading one does not set those.
            for group, rate in zip(_groups_of(stateful), saved["rates"], strict=False):
                self.has_restored_scheduler = True
                if isinstance(group["lr"], torch.Tensor):
                    group["lr"].fill_(rate)
                else:
                    group["lr"] = rate

    def is_due(self) -> bool:
        return bool(self._objects) and time.monotonic() >= self._next_save

    def save(self, job_steps: int | None = None) -> None:
        """Without `job_steps`, in place of the last save."""
        if not self._objects or not self._folder:
            return
        began = time.monotonic()
        self._job_steps = job_steps or self._job_steps
        states = {
            name: {
                "state": each.state_dict(),
                "rates": [float(group["lr"]) for group in _groups_of(each)],
            }
            for name, each in self._objects.items()
        }
        try:
            _saved_state.write(self._file(self._job_steps), self._saved | states)
        except (OSError, TypeError) as failure:
            if not self._has_warned:
                warn(f"cannot save the registered objects' state: {failure}")
            self._has_warned = True
        with contextlib.suppress(OSError, ValueError, KeyError):
            self._prune(self._folder.rsplit("/", 2)[0] + "/checkpoints")
        now = time.monotonic()
        self._next_save = now + max(_SECONDS_BETWEEN_SAVES, (now - began) / _SHARE_OF_TIME)

    def _prune(self, checkpoints: str) -> None:
        manifests = [
            f"{checkpoints}/{name}/manifest.json"
            for name in _files.names_in(checkpoints)
            if name.isdigit()
        ]
        with _files.reading(max(filter(_files.exists, manifests[-2:]))) as manifest:
            last = json.loads(manifest.read_text())["steps"]
        for steps in [each for each in self._saves() if each <= last][:-1]:
            _files.remove(self._file(steps))
