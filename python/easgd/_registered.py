"""Keeps the state of the objects that a script has registered, for a worker that comes back."""

from __future__ import annotations

import contextlib
import json
import time
from pathlib import Path
from typing import Any

import torch

from easgd import _saved_state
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
        self._folder: Path | None = None
        self._job_steps = 0
        self._next_save = 0.0
        self._has_warned = False
        self.has_restored_scheduler = False

    def _files(self) -> list[Path]:
        """The oldest is first."""
        found = self._folder.glob("*.npz") if self._folder else ()
        return sorted((each for each in found if each.stem.isdigit()), key=lambda f: int(f.stem))

    def open(self, folder: Path, job_steps: int, is_back: bool) -> None:
        self._folder, self._job_steps = folder, job_steps
        try:
            for file in self._files():
                if int(file.stem) > job_steps or not is_back:
                    file.unlink()
            for file in self._files()[-1:]:
                self._saved = _saved_state.read(file)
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
            _saved_state.write(self._folder / f"{self._job_steps}.npz", self._saved | states)
        except (OSError, TypeError) as failure:
            if not self._has_warned:
                warn(f"cannot save the registered objects' state: {failure}")
            self._has_warned = True
        with contextlib.suppress(OSError, ValueError, KeyError):
            self._prune(self._folder.parents[1])
        now = time.monotonic()
        self._next_save = now + max(_SECONDS_BETWEEN_SAVES, (now - began) / _SHARE_OF_TIME)

    def _prune(self, run_dir: Path) -> None:
        steps = json.loads(max(run_dir.glob("checkpoints/*/manifest.json")).read_text())["steps"]
        for file in [each for each in self._files() if int(each.stem) <= steps][:-1]:
            file.unlink()
