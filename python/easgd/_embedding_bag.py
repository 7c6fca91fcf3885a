"""A PyTorch embedding whose rows live on the servers."""

from __future__ import annotations

import functools
import json
import os
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from easgd import _native
from easgd._native import Error, InputError

_MOST_PREFETCHED = 8
_eagerly: Callable[[Any], Any] = getattr(getattr(torch, "compiler", None), "disable", lambda f: f)


class _Asked(NamedTuple):
    uses: torch.Tensor
    for_training: bool
    fetch: _native.Fetch
    positions: torch.Tensor


@dataclass
class _Source:
    """Where a bag's rows are. Copies of a model share it, and a pickled one has none."""

    session: Any = None
    table: int = 0
    may_turn: Callable[[], bool] = bool
    stored: _native.StoredTable | None = None
    loaded: tuple[torch.Tensor, torch.Tensor, torch.Tensor] | None = None
    """Sorted ids, the row of each, and the rows."""
    prefetched: deque[_Asked] = field(default_factory=lambda: deque(maxlen=_MOST_PREFETCHED))
    gradients: list[tuple[torch.Tensor, ...]] = field(default_factory=list)
    """Ids, the position of each use, the rows as they came, and their gradient."""

    def __deepcopy__(self, memo: object) -> _Source:
        return self

    def __reduce__(self) -> tuple[type[_Source], tuple[()]]:
        return _Source, ()


class EmbeddingBag(nn.Module):
    """Like `torch.nn.EmbeddingBag`, for any 64-bit ids. Its rows live only on the job's servers.

    `optimizer` is what moves them there, as in `{"name": "adagrad", "learning_rate": 0.05}`. An id
    gets a row once it has been trained on `min_count` times, and loses it after
    `expire_after_steps` steps of the job without it. An id with no row gives zeros.
    """

    __module__ = "easgd.torch"

    def __init__(
        self,
        embedding_dim: int,
        optimizer: Mapping[str, Any],
        *,
        mode: str = "mean",
        min_count: int = 1,
        expire_after_steps: int | None = None,
        init_stddev: float = 0.05,
        expected_ids: int | None = None,
        include_last_offset: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(optimizer, Mapping):
            raise TypeError(
                "a server table takes no number of rows; write "
                'EmbeddingBag(16, {"name": "adagrad", "learning_rate": 0.05})'
            )
        if mode not in ("sum", "mean", "max"):
            raise InputError(f"mode is {mode!r}, and must be sum, mean or max")
        self.embedding_dim, self.mode = embedding_dim, mode
        self.include_last_offset = include_last_offset
        self._config = json.dumps(
            {
                "dim": embedding_dim,
                "optimizer": dict(optimizer),
                "min_count": min_count,
                "expire_after_steps": expire_after_steps,
                "init_stddev": init_stddev,
                "expected_ids": expected_ids,
            }
        )
        _native.check_server_table(self._config)
        self._source = _Source()
        self._is_frozen = False
        _let_parents_reach_bags()

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, mode={self.mode!r}"

    def prefetch(self, input: torch.Tensor) -> None:
        """Starts to fetch the rows for a coming call with these ids, and does not wait."""
        if self._source.session is not None:
            self._source.prefetched.append(self._ask(_uses_of(input).clone()))

    def forward(
        self,
        input: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        rows, positions = self._look_up(input)
        return nn.functional.embedding_bag(
            positions,
            rows,
            offsets if offsets is None else offsets.to(positions.dtype),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
        )

    @_eagerly
    def _look_up(self, input: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The rows of the distinct ids, and the place of each use's among them."""
        source, uses = self._source, _uses_of(input)
        if source.loaded is not None:
            rows, positions = _among_loaded(uses, *source.loaded), torch.arange(len(uses))
            return rows.to(input.device), positions.view(input.shape).to(input.device)
        fetch, positions = self._fetched(uses)
        ids = torch.empty(len(fetch), dtype=torch.int64)
        fetched = torch.empty(len(fetch), self.embedding_dim, dtype=torch.float32)
        fetch.copy_into(ids.numpy(), fetched.numpy())
        rows = fetched.detach().to(input.device)
        if source.session is not None and torch.is_grad_enabled() and not self._is_frozen:
            rows.requires_grad_().register_hook(
                lambda gradient: source.gradients.append((ids, positions, fetched, gradient))
            )
        return rows, positions.view(input.shape).to(input.device)

    def _fetched(self, uses: torch.Tensor) -> tuple[_native.Fetch, torch.Tensor]:
        source = self._source
        if source.stored is not None:
            positions = torch.empty(len(uses), dtype=torch.int32)
            return source.stored.read(uses.numpy(), positions.numpy()), positions
        if source.session is None:
            raise Error(
                "this EmbeddingBag has no rows: give its model to an ElasticAverageOptimizer, or "
                "to easgd.torch.load_tables"
            )
        for index, asked in enumerate(source.prefetched):
            if asked.for_training == self._trains and torch.equal(asked.uses, uses):
                del source.prefetched[index]
                break
        else:
            asked = self._ask(uses)
        _native.await_rows(source.session, asked.fetch, source.may_turn())
        return asked.fetch, asked.positions

    @property
    def _trains(self) -> bool:
        return bool(self.training) and not self._is_frozen

    def _ask(self, uses: torch.Tensor) -> _Asked:
        source, positions = self._source, torch.empty(len(uses), dtype=torch.int32)
        fetch = _native.fetch_rows(
            source.session, source.table, uses.numpy(), positions.numpy(), self._trains
        )
        return _Asked(uses, self._trains, fetch, positions)

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *rest: Any, **named: Any
    ) -> None:
        ids, rows = (state_dict.pop(prefix + role, None) for role in ("ids", "weight"))
        super()._load_from_state_dict(state_dict, prefix, *rest, **named)
        if ids is None and rows is None:
            return
        if ids is None or rows is None or rows.shape != (len(ids), self.embedding_dim):
            raise InputError(f"{prefix}ids and {prefix}weight must give one row for each id")
        in_order, places = ids.cpu().sort()
        self._source = _Source(loaded=(in_order, places, rows.cpu()))


def _uses_of(input: torch.Tensor) -> torch.Tensor:
    if input.is_floating_point():
        raise InputError("an EmbeddingBag takes ids as integers, and these are floats")
    return input.detach().to("cpu", torch.int64).reshape(-1).contiguous()


def _among_loaded(
    uses: torch.Tensor, in_order: torch.Tensor, places: torch.Tensor, rows: torch.Tensor
) -> torch.Tensor:
    if len(rows) == 0:
        return rows.new_zeros(len(uses), rows.shape[1])
    nearest = torch.searchsorted(in_order, uses).clamp(max=len(rows) - 1)
    return rows[places[nearest]] * (in_order[nearest] == uses)[:, None]


def _bags_in(model: nn.Module) -> dict[str, EmbeddingBag]:
    modules = getattr(model, "_orig_mod", model).named_modules()
    return {name: each for name, each in modules if isinstance(each, EmbeddingBag)}


@functools.cache
def _let_parents_reach_bags() -> None:
    """These two methods go through a module's parameters, and a bag has none."""
    zero_grad, requires_grad_ = nn.Module.zero_grad, nn.Module.requires_grad_

    @functools.wraps(zero_grad)
    def zero_all(module: nn.Module, *arguments: Any, **keywords: Any) -> None:
        for bag in _bags_in(module).values():
            bag._source.gradients.clear()
        zero_grad(module, *arguments, **keywords)

    @functools.wraps(requires_grad_)
    def require_all(module: nn.Module, requires_grad: bool = True) -> nn.Module:
        for bag in _bags_in(module).values():
            bag._is_frozen = not requires_grad
        return requires_grad_(module, requires_grad)

    nn.Module.zero_grad, nn.Module.requires_grad_ = zero_all, require_all


def load_tables(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Has the model's EmbeddingBags read their rows from a model file, as they are needed."""
    for name, bag in _bags_in(model).items():
        bag._source = _Source(stored=_native.StoredTable(os.fspath(path), name, bag.embedding_dim))


class ServerTables:
    """A model's EmbeddingBags, as its worker sees them."""

    def __init__(self, model: nn.Module) -> None:
        self._bags = _bags_in(model)
        self.configs = [(name, bag._config) for name, bag in self._bags.items()]
        self._sources: list[_Source] = []
        for name, bag in self._bags.items():
            if bag._source.loaded is not None or bag._source.stored is not None:
                raise InputError(
                    f"{name} has loaded its rows, which the servers would not get; to start from "
                    "them, name the file in the setting train.init_from"
                )

    def attach(self, session: Any, may_turn: Callable[[], bool]) -> None:
        for table, bag in enumerate(self._bags.values()):
            if bag._source.session is not None:  # It is a copy of another bag.
                bag._source = _Source()
            bag._source.session, bag._source.table, bag._source.may_turn = session, table, may_turn
            self._sources.append(bag._source)

    def forget_gradients(self) -> None:
        for source in self._sources:
            source.gradients.clear()

    def push(self, rate_factor: float) -> None:
        """Ends a step."""
        for bag, source in zip(self._bags.values(), self._sources, strict=True):
            if bag._source is not source:
                raise Error("an EmbeddingBag has loaded rows, and so has left the job's table")
            for ids, positions, rows, gradient in source.gradients:
                counts = np.bincount(positions.numpy(), minlength=len(ids))
                values = gradient.to("cpu", torch.float32).contiguous().numpy()
                _native.add_row_gradients(
                    source.session, source.table, ids.numpy(), counts, rows.numpy(), values
                )
        self.forget_gradients()
        if self._sources:
            _native.push_rows(self._sources[0].session, rate_factor)
