"""Makes a Lightning `Trainer` an elastic worker."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from torch.utils import data

from easgd._framework import FrameworkCallback, FrameworkWorker, Loop, budget_in, cannot_lease
from easgd._native import warn
from easgd._session import JobEnded

# Lightning comes under two names, whose Trainers refuse each other's callbacks.
if TYPE_CHECKING or "lightning" in sys.modules or "pytorch_lightning" not in sys.modules:
    try:
        import lightning.pytorch as pl
    except ImportError:
        import pytorch_lightning as pl
else:
    import pytorch_lightning as pl

__all__ = ["ElasticAveraging"]

_PLAIN_SAMPLERS = (data.RandomSampler, data.SequentialSampler, data.DistributedSampler)


class _LeasedEpochs:
    """Stands in for the script's loader, with epochs of the same length."""

    def __init__(self, loader: data.DataLoader[Any], worker: FrameworkWorker) -> None:
        self._loader, self._worker = loader, worker

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self._worker.leased, len(self))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def _loader_to_lease(trainer: pl.Trainer) -> data.DataLoader[Any]:
    loader, *others = trainer.fit_loop._combined_loader.flattened
    loader = loader._loader if isinstance(loader, _LeasedEpochs) else loader
    if others or not isinstance(loader, data.DataLoader):
        raise cannot_lease("it is not one DataLoader")
    if isinstance(loader.dataset, data.IterableDataset):
        raise cannot_lease("it is an IterableDataset")
    if loader.batch_size is None or type(loader.sampler) not in _PLAIN_SAMPLERS:
        raise cannot_lease("its loader has a sampler of its own")
    if trainer.reload_dataloaders_every_n_epochs or trainer.overfit_batches:
        raise cannot_lease("the Trainer reloads it or overfits a part of it")
    return loader


class ElasticAveraging(FrameworkCallback, pl.Callback):
    """`Trainer(..., callbacks=[ElasticAveraging()])`. It takes the options of the optimizer.

    The Trainer's steps or epochs become the budget of all workers together, unless the options give
    one. The job deals out the data, unless `lease_data` is false. Schedules follow the job's
    progress, what is validated and saved is the center, and `fit()` ends with it in the model.
    """

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        self._worker = None
        self._unapplied_batches = 0
        self._validating = contextlib.ExitStack()
        steps, epochs = budget_in(self._options)
        if steps or epochs:  # Before the module makes its schedules from them.
            trainer.fit_loop.epoch_loop.max_steps = steps or -1
            trainer.fit_loop.max_epochs = math.ceil(epochs or -1)

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        loader = _loader_to_lease(trainer) if self._leases_data else None
        steps, batches = trainer.estimated_stepping_batches, trainer.accumulate_grad_batches
        batch_size = getattr(trainer.train_dataloader, "batch_size", None)
        self._steps = steps if 0 < steps < math.inf else None
        worker = self._join(
            Loop(
                module,
                trainer.optimizers,
                self._steps,
                batch_size and batch_size * batches * trainer.world_size,
                batches,
                loader,
                is_resumed=trainer.global_step > 0,
            )
        )
        if loader is not None:
            trainer.fit_loop._combined_loader.flattened = [_LeasedEpochs(loader, worker)]
            iter(trainer.fit_loop._data_fetcher)
        if getattr(trainer.precision_plugin, "scaler", None) is not None:
            worker.register(scaler=trainer.precision_plugin.scaler)
        vars(trainer).pop("save_checkpoint", None)
        trainer.save_checkpoint = worker._saving_center()(trainer.save_checkpoint)
        self._take_over_schedulers(trainer, module)
        self._steer(trainer, module)

    def _take_over_schedulers(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._schedules: list[tuple[Any, float]] = []
        epoch_steps = trainer.num_training_batches / trainer.accumulate_grad_batches
        for config in trainer.lr_scheduler_configs:
            unit = 1 if config.interval == "step" else epoch_steps
            counts_steps = module.automatic_optimization and not config.reduce_on_plateau
            if counts_steps and self._steps and unit < math.inf:
                length = self._steps / math.ceil(unit) / config.frequency
                self._schedules.append((config.scheduler, length))
                config.frequency = sys.maxsize  # Lightning then leaves it alone.
            else:
                self.worker.register(config.scheduler)

    def _steer(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        loop = trainer.fit_loop
        if not self.worker.running:
            loop.min_epochs = loop.epoch_loop.min_steps = None
            trainer.should_stop = True
            return
        for scheduler, length in self._schedules:
            step = functools.partial(module.lr_scheduler_step, scheduler, None)
            self.worker.follow_progress(scheduler, length, step)
        # It is for the job to say when enough has been done.
        if 0 <= trainer.max_steps <= trainer.global_step:
            loop.epoch_loop.max_steps = trainer.global_step + 1

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, *_: Any
    ) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None and self.worker.running:
            self.worker.record_loss(loss * trainer.accumulate_grad_batches)
        self._unapplied_batches += 1
        if not trainer.fit_loop._should_accumulate():
            self.worker.count_batches(self._unapplied_batches)
            self._unapplied_batches = 0
            self._steer(trainer, module)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if (
            self.worker.running
            and self._steps
            and 0 <= trainer.max_epochs <= trainer.current_epoch + 1
        ):
            trainer.fit_loop.max_epochs = trainer.current_epoch + 2

    def on_validation_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self._worker:
            self._validating.enter_context(self._worker._holding_center())

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self._worker:
            self._worker.report_scores(trainer.callback_metrics, ["val_", "val/"])
            self._validating.close()

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.worker.conclude()

    def on_fit_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self._worker is None:
            warn("Lightning found nothing left to train, so the model is not the job's center")

    def on_exception(
        self, trainer: pl.Trainer, module: pl.LightningModule, exception: BaseException
    ) -> None:
        if self._worker is None or self._worker._code is not None:
            return
        self._validating.close()
        self._worker._end_because(exception)
        if self._worker._was_stopped:  # Lightning's own code would not say so.
            raise JobEnded(self._worker._code)
