"""Mends what Hugging Face's Accelerate would get wrong in a worker, if the script has imported it.

Accelerate has no hooks for this, and takes each worker for the whole job.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch

from easgd._native import InputError, warn
from easgd._owners import instances_of
from easgd._torch_worker import TorchWorker

_latest: weakref.ref[TorchWorker] | None = None


def _worker() -> TorchWorker | None:
    return _latest() if _latest else None


def _is_prepared(optimizer: object) -> bool:
    return type(optimizer).__name__ == "AcceleratedOptimizer"


def unprepared(optimizer: Any) -> Any:
    return optimizer.optimizer if _is_prepared(optimizer) else optimizer


def is_accumulating(optimizer: Any) -> bool:
    """A prepared optimizer's step then does nothing."""
    return _is_prepared(optimizer) and not optimizer.gradient_state.sync_gradients


def adapt_to(worker: TorchWorker) -> None:
    global _latest
    if (accelerate := sys.modules.get("accelerate")) is None:
        return
    _latest = weakref.ref(worker)
    _patch(accelerate)
    if accelerate.PartialState._shared_state:
        worker._reseed()
        for accelerator in instances_of(accelerate.Accelerator):
            reseed_loaders(worker, accelerator._dataloaders)


def reseed_loaders(worker: TorchWorker, loaders: list[Any]) -> None:
    """Those with a seed of their own."""
    if worker.rank == 0 and not worker._is_late:
        return
    for loader in loaders:
        sampler = getattr(loader, "base_dataloader", loader)
        while sampler is not None:
            if isinstance(getattr(sampler, "initial_seed", None), int):
                sampler.initial_seed = torch.initial_seed()
            if isinstance(getattr(sampler, "generator", None), torch.Generator):
                sampler.generator.manual_seed(torch.initial_seed())
            inner = (getattr(sampler, name, None) for name in ("batch_sampler", "sampler"))
            sampler = next((each for each in inner if each is not None), None)


def _around(owner: type, name: str, ours: Callable[..., Any]) -> None:
    """While there is a worker, `ours` is given it, the object, and the plain call to make."""
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        call = functools.partial(plain, self, *arguments, **keywords)
        return ours(worker, self, call) if (worker := _worker()) else call()

    setattr(owner, name, method)


def _prepare(worker: TorchWorker, accelerator: Any, call: Callable[[], Any]) -> Any:
    known = len(accelerator._dataloaders)
    prepared = call()
    if not worker._has_updated:
        worker._reseed()
        reseed_loaders(worker, accelerator._dataloaders[known:])
    return prepared


def _save(worker: TorchWorker, _accelerator: Any, call: Callable[[], Any]) -> Any:
    with worker._saving_center():
        return call()


def _save_state(worker: TorchWorker, accelerator: Any, call: Callable[[], Any]) -> Any:
    """Other workers would write only their generators' state, over the first's."""
    return _save(worker, accelerator, call) if worker.rank == 0 else None


def _load(worker: TorchWorker, accelerator: Any, call: Callable[[], Any]) -> Any:
    if worker._code is not None:
        return call()
    if worker.running and worker.job_steps == 0 and not worker._is_late:
        raise InputError(
            "the job has already taken this model's weights as its first center; to start it "
            "from a checkpoint, call load_state() before making the ElasticAverageOptimizer"
        )
    put_back = worker._tensors.set_aside(range(len(worker._tensors.entries)))
    try:
        result = call()
    finally:
        put_back()
    warn("load_state() has loaded all but the weights, which come from the job's center")
    worker._reseed()
    reseed_loaders(worker, accelerator._dataloaders)
    return result


def _forwarded(prepared: Any, name: str) -> Any:
    inner = vars(prepared).get("optimizer")
    if isinstance(inner, TorchWorker) and not name.startswith("_"):
        return getattr(inner, name)
    raise AttributeError(f"{type(prepared).__name__!r} object has no attribute {name!r}")


@functools.cache
def _patch(accelerate: Any) -> None:
    is_main_in_worker = accelerate.PartialState.is_main_process.fget

    def is_main_process(state: Any) -> bool:
        worker = _worker()
        return is_main_in_worker(state) and (worker is None or worker.rank == 0)

    accelerate.PartialState.is_main_process = property(is_main_process)
    accelerate.optimizer.AcceleratedOptimizer.__getattr__ = _forwarded
    _around(accelerate.Accelerator, "prepare", _prepare)
    _around(accelerate.Accelerator, "save_state", _save_state)
    _around(accelerate.Accelerator, "save_model", _save)
    _around(accelerate.Accelerator, "load_state", _load)
