"""Makes Hugging Face's `Trainer` an elastic worker."""

from __future__ import annotations

import fcntl
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.utils.data import IterableDataset, RandomSampler, SequentialSampler

from easgd._accelerate import reseed_loaders, unprepared
from easgd._framework import FrameworkCallback, Loop, budget_in, cannot_lease
from easgd._native import InputError
from easgd._owners import instances_of

__all__ = ["ElasticAveraging"]

_REPLACED = ("get_batch_samples", "training_step", "evaluate", "save_model", "_save_checkpoint")
_TIMINGS = ("_runtime", "_per_second", "_preparation_time")


class _OutputLock:
    """Workers may share an `output_dir`. One of them keeps its checkpoints there."""

    def __init__(self, folder: str) -> None:
        Path(folder).mkdir(parents=True, exist_ok=True)
        self._file = (Path(folder) / ".easgd.lock").open("a")

    def is_keeper(self) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 0)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def in_turn(self, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, 1)
        try:
            return call(*arguments, **keywords)
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, 1)


class _HeldSchedule:
    """What the Trainer has in the place of a scheduler that follows the job."""

    def __init__(self, scheduler: Any) -> None:
        self.scheduler = scheduler

    def step(self) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self.scheduler, name)


class ElasticAveraging(FrameworkCallback, transformers.TrainerCallback):
    """`Trainer(..., callbacks=[ElasticAveraging()])`. It takes the options of the optimizer.

    The Trainer's steps or epochs become the budget of all workers together, unless the options give
    one. The job deals out the data, unless `lease_data` is false. The schedule follows the job's
    progress, what is evaluated and saved is the center, and `train()` ends with it in the model.
    """

    def _find_trainer(self) -> transformers.Trainer:
        for trainer in instances_of(transformers.Trainer):
            if self in getattr(vars(trainer).get("callback_handler"), "callbacks", ()):
                return trainer
        raise InputError("this callback belongs to no Trainer")

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        steps, epochs = budget_in(self._options)
        if steps or epochs:
            args.max_steps, args.num_train_epochs = steps or -1, epochs or args.num_train_epochs
        trainer = self._find_trainer()
        plain = trainer.set_initial_training_values

        def without_last_epoch(*arguments: Any, **keywords: Any) -> tuple[Any, ...]:
            return (sys.maxsize, *plain(*arguments, **keywords)[1:])

        trainer.set_initial_training_values = without_last_epoch

    def _check(self, trainer: transformers.Trainer, state: Any) -> None:
        if trainer.args.load_best_model_at_end:
            raise InputError(
                "load_best_model_at_end would give each worker another model than the job's; "
                "remove it, and load the best checkpoint afterwards"
            )
        if trainer.is_deepspeed_enabled or trainer.args.auto_find_batch_size:
            raise InputError("DeepSpeed and auto_find_batch_size cannot be used in an easgd job")
        steps, epochs = budget_in(self._options)
        if max((steps or 0) - state.max_steps, (epochs or 0) - state.num_train_epochs) > 0:
            raise InputError(
                "the Trainer would stop short of the job's budget; give it this callback when it "
                "is made, as Trainer(..., callbacks=[...])"
            )
        if not self._leases_data:
            return
        if isinstance(trainer.train_dataset, IterableDataset):
            raise cannot_lease("it is an IterableDataset")
        if type(
            trainer
        ).get_train_dataloader is not transformers.Trainer.get_train_dataloader or type(
            trainer._get_train_sampler()
        ) not in (RandomSampler, SequentialSampler):
            raise cannot_lease("the Trainer has a loader or a sampler of its own")

    def on_train_begin(
        self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any
    ) -> None:
        trainer = self._trainer = self._find_trainer()
        for name in _REPLACED if self._worker else ():
            vars(trainer).pop(name, None)
        self._check(trainer, state)
        worker = self._join(
            Loop(
                trainer.model,
                [unprepared(trainer.optimizer)],
                state.max_steps,
                trainer.get_total_train_batch_size(args),
                args.gradient_accumulation_steps,
                train_dataloader if self._leases_data else None,
                is_resumed=state.global_step > 0,
            )
        )
        self._losses: list[torch.Tensor] = []
        if not self._leases_data:
            reseed_loaders(worker, [train_dataloader])
        if hasattr(trainer.lr_scheduler, "patience"):  # It watches a metric.
            worker.register(scheduler=trainer.lr_scheduler)
        elif not isinstance(trainer.lr_scheduler, _HeldSchedule):
            trainer.lr_scheduler = _HeldSchedule(trainer.lr_scheduler)
        if trainer.accelerator.scaler is not None:
            worker.register(scaler=trainer.accelerator.scaler)
        self._take_over(trainer)
        self._follow_progress(state)

    def _take_over(self, trainer: transformers.Trainer) -> None:
        """Callbacks see neither the data nor the loss, and come too late to a save."""
        worker, lock = self.worker, _OutputLock(trainer.args.output_dir)
        get_batches, training_step = trainer.get_batch_samples, trainer.training_step
        save_checkpoint = trainer._save_checkpoint

        def noted_training_step(*arguments: Any, **keywords: Any) -> torch.Tensor:
            self._losses.append(training_step(*arguments, **keywords))
            return self._losses[-1]

        def save_if_keeper(*arguments: Any, **keywords: Any) -> None:
            keeps = worker.group_rank == 0 and lock.is_keeper()
            if worker._group.share(keeps) if worker._group else keeps:
                save_checkpoint(*arguments, **keywords)

        if self._leases_data:
            trainer.get_batch_samples = lambda _own, *rest: get_batches(worker.leased, *rest)
        trainer.training_step = noted_training_step
        trainer.evaluate = worker._holding_center()(trainer.evaluate)
        save_model = trainer.save_model
        if worker.group_rank == 0:
            save_model = functools.partial(lock.in_turn, save_model)
        trainer.save_model = worker._saving_center()(save_model)
        trainer._save_checkpoint = save_if_keeper

    def _follow_progress(self, state: Any) -> None:
        held = self._trainer.lr_scheduler
        if isinstance(held, _HeldSchedule) and self.worker.running:
            self.worker.follow_progress(held.scheduler, state.max_steps, held.scheduler.step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        worker, losses, self._losses = self.worker, self._losses, []
        if worker.running:
            worker.record_loss(sum(losses))
        worker.count_batches(len(losses))
        self._follow_progress(state)
        if not worker.running:
            control.should_training_stop = True
            control.should_evaluate |= args.eval_strategy == "steps"
            control.should_save |= args.save_strategy == "steps"
        elif state.global_step >= state.max_steps:  # Some of its steps did not count.
            control.should_training_stop = control.should_evaluate = control.should_save = False

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any
    ) -> None:
        if self._worker and metrics:
            scores = {name: value for name, value in metrics.items() if not name.endswith(_TIMINGS)}
            self._worker.report_scores(scores, ["eval_"])

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if isinstance(held := self._trainer.lr_scheduler, _HeldSchedule):
            self._trainer.lr_scheduler = held.scheduler
        self.worker.conclude()
