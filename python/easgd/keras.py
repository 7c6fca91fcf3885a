"""Makes a Keras 3 model an elastic worker, on any of its back ends."""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from easgd._job import JobOptions
from easgd._native import Error, InputError, Policy, VariableRegistry
from easgd._replica import Arena, Replica, view
from easgd._worker import EmbeddedWorker

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["ElasticAveraging"]


class _KerasReplica(Replica):
    def __init__(self, callback: keras.callbacks.Callback) -> None:
        self._callback = callback
        registry = VariableRegistry()
        self._all = []
        uses: Counter[str] = Counter()
        for weight in callback.model.weights:
            if "float" not in weight.dtype or 0 in weight.shape:
                continue
            if "16" in weight.dtype:
                raise InputError(
                    f"{weight.path} has 16 bits; use a mixed policy, whose weights are float32"
                )
            # Keras numbers unnamed layers through the whole process, so their names cannot be used.
            name = f"{uses[weight.name]}.{weight.name}"
            uses[weight.name] += 1
            policy = (
                Policy.ELASTIC
                if weight.trainable
                else Policy.AVERAGED
                if weight.name.startswith("moving_")
                else Policy.FROZEN
            )
            self._all.append((weight, registry.get_variable(name, list(weight.shape), policy)))
        super().__init__(registry)

    def _synchronize(self) -> Any:
        """Under JAX, asking a callback for its model brings the variables up to date."""
        return self._callback.model

    def fetch_weights(self) -> None:
        self.read_into(self.weights)

    def read_into(self, arena: Arena) -> None:
        self._synchronize()
        for weight, variable in self._all:
            view(arena, variable)[...] = keras.ops.convert_to_numpy(weight)

    def store_weights(self) -> None:
        self.write_from(self.weights)

    def write_from(self, arena: Arena) -> None:
        self._synchronize()
        for weight, variable in self._all:
            weight.assign(view(arena, variable).copy())

    def take_snapshot(self, fragment: range) -> None:
        self._synchronize()
        for index in self.exchanged_in(fragment):
            weight, variable = self._all[index]
            view(self.staging, variable)[...] = keras.ops.convert_to_numpy(weight)

    def subtract_staging(self, fragment: range) -> None:
        self._synchronize()
        for index in self.exchanged_in(fragment):
            weight, variable = self._all[index]
            weight.assign_sub(view(self.staging, variable).astype(weight.dtype))

    def reset_state(self) -> None:
        optimizer = self._synchronize().optimizer
        for variable in optimizer.variables:
            if len(variable.shape) > 0:
                variable.assign(np.zeros(variable.shape, variable.dtype))


class ElasticAveraging(keras.callbacks.Callback):
    """Exchanges the model's weights with the center during `fit`, which ends with the last center.

    With `evaluate_on`, as `(x, y)` or a dataset, rank 0 scores the center after each epoch and at
    the end, and reports what `model.evaluate` gives.
    """

    def __init__(self, *, evaluate_on: Any = None, **options: Unpack[JobOptions]) -> None:
        super().__init__()
        self._options = options
        self._evaluate_on = evaluate_on
        self._worker: EmbeddedWorker | None = None

    @property
    def worker(self) -> EmbeddedWorker:
        """Has `rank`, `is_chief`, `steps` and `report`."""
        if self._worker is None:
            raise Error("the callback joins its job when `fit` begins")
        return self._worker

    member = worker  # Its first name.

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.model.built or not self.model.weights:
            raise InputError("the model has no weights yet; give it a keras.Input, or call build()")
        self._replica = _KerasReplica(self)
        self._worker = EmbeddedWorker(self._replica, self._options)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._loss_sum, self._batches = 0.0, 0
        self._rate = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.worker.running:
            # Keras gives the epoch's mean so far, which a lone loss that is not finite spoils.
            self._batches += 1
            loss_sum = float((logs or {}).get("loss", math.nan)) * self._batches
            if math.isfinite(loss_sum):
                self.worker.record_loss(loss_sum - self._loss_sum)
                self._loss_sum = loss_sum
            self.worker._after_step(self._rate)
        if not self.worker.running:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._evaluate_on is None or self.worker.rank != 0 or not self.worker.running:
            return
        center, own = self.worker._center_arena(), self._replica.new_arena()
        self._replica.read_into(own)
        self._replica.write_from(center)
        try:
            self._report()
        finally:
            self._replica.write_from(own)

    def on_train_end(self, logs: Any = None) -> None:
        self.worker.finish()
        if self._evaluate_on is not None and self.worker.rank == 0:
            self._report()

    def _report(self) -> None:
        data = self._evaluate_on if isinstance(self._evaluate_on, tuple) else (self._evaluate_on,)
        scores = self.model.evaluate(*data, verbose=0, return_dict=True)
        self.worker.report(
            **{
                name: value
                for name, value in scores.items()
                if name.isidentifier() and np.ndim(value) == 0
            }
        )
