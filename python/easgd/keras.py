"""Makes a Keras 3 model an elastic worker, on any of its back ends."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from easgd._native import Error, InputError, Policy, VariableRegistry
from easgd._options import JobOptions
from easgd._owners import instances_of
from easgd._replica import Arena, Replica, view
from easgd._worker import EmbeddedWorker, is_score_name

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

    def read(self, indices: Sequence[int], arena: Arena) -> None:
        self._synchronize()
        for weight, variable in (self._all[index] for index in indices):
            view(arena, variable)[...] = keras.ops.convert_to_numpy(weight)

    def write(self, indices: Sequence[int], arena: Arena) -> None:
        self._synchronize()
        for weight, variable in (self._all[index] for index in indices):
            weight.assign(view(arena, variable).copy())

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
        for other in instances_of(keras.callbacks.EarlyStopping):
            if other.restore_best_weights and getattr(other, "_model", None) is self.model:
                raise InputError(
                    "EarlyStopping's restore_best_weights would give each worker another model "
                    "than the job's; turn it off"
                )
        self._replica = _KerasReplica(self)
        self._worker = EmbeddedWorker(self._replica, self._options)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._loss_sum, self._batches = 0.0, 0
        self._rate = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.worker.running:
            # Keras gives the epoch's mean so far, which a lone loss that is not finite spoils.
            # With `steps_per_execution`, `batch` is the last of several, or lies past the epoch.
            done = min(batch + 1, self.params.get("steps") or batch + 1)
            steps, self._batches = max(done - self._batches, 1), done
            loss_sum = float((logs or {}).get("loss", math.nan)) * self._batches
            if math.isfinite(loss_sum):
                self.worker.record_loss((loss_sum - self._loss_sum) / steps)
                self._loss_sum = loss_sum
            for _ in range(steps):
                if self.worker.running:
                    self.worker._after_step(self._rate)
        if not self.worker.running:
            self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._evaluate_on is None or self.worker.rank != 0 or not self.worker.running:
            return
        center, own = self.worker._center_arena(), self._replica.new_arena()
        self._replica.read(self._replica.unfrozen, own)
        self._replica.write(self._replica.unfrozen, center)
        try:
            self._report()
        finally:
            self._replica.write(self._replica.unfrozen, own)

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
                if is_score_name(name) and np.ndim(value) == 0
            }
        )
