"""Moves weights and losses between a GPU and the host without holding up the training stream."""

from __future__ import annotations

import math
import mmap
import os
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import SupportsFloat

import numpy as np
import torch

from easgd._native import Error
from easgd._replica import Arena, Losses

CHUNK_FLOATS = 8 << 20
"""Of one copy: about a millisecond's, and few enough for a large model to fit the launch queue."""

_PAGE_FLOATS = mmap.PAGESIZE // 4
_FOR_EVERY_GPU = 1  # cudaHostRegisterPortable
_SECONDS_BETWEEN_READS = 0.05

Span = tuple[int, int]


def is_gpu(device: torch.device) -> bool:
    return bool(device.type == "cuda")


def _pages_under(spans: Iterable[Span]) -> list[Span]:
    """No page is listed twice, since none may be pinned twice."""
    pages: list[Span] = []
    for begin, end in sorted(spans):
        first, last = begin // _PAGE_FLOATS, math.ceil(end / _PAGE_FLOATS)
        if pages and first <= pages[-1][1]:
            first = pages.pop()[0]
        pages.append((first, last))
    return pages


def pinned_arena(size: int, spans: Iterable[Span], gpus: Sequence[torch.device]) -> Arena:
    """Zeros, of which only the pages under `spans` are pinned. The rest take no memory until used.

    PyTorch's own pinned tensors are pinned whole, and rounded up to a power of two.
    """
    page_count = math.ceil(size / _PAGE_FLOATS)
    memory = mmap.mmap(-1, page_count * mmap.PAGESIZE)
    arena = np.frombuffer(memory, np.float32, size)
    runtime, synchronize, owner = torch.cuda.cudart(), torch.cuda.synchronize, os.getpid()
    pinned: list[int] = []

    def unpin(_mapped_until_now: mmap.mmap) -> None:
        if os.getpid() != owner:  # A data loader's process.
            return
        for gpu in gpus:
            synchronize(gpu)
        for address in pinned:
            runtime.cudaHostUnregister(address)

    weakref.finalize(arena, unpin, memory).atexit = False
    with torch.cuda.device(gpus[0]):
        for first, last in _pages_under(spans):
            address = arena.ctypes.data + first * mmap.PAGESIZE
            length = (last - first) * mmap.PAGESIZE
            if code := int(runtime.cudaHostRegister(address, length, _FOR_EVERY_GPU)):
                raise Error(
                    f"cannot pin {length} bytes of host memory for exchanges (CUDA error {code}); "
                    "give the process more memory"
                )
            pinned.append(address)
    return arena


class SideStream:
    """Copies beside the caller's current stream."""

    def __init__(self, gpu: torch.device) -> None:
        self._gpu = gpu
        self._stream = torch.cuda.Stream(gpu, priority=-1)
        self._scratch = torch.zeros(1, device=gpu)
        self._written = torch.cuda.Event()
        self._copied = torch.cuda.Event()

    def follow_current_stream(self) -> None:
        """Later copies wait for what the caller has enqueued so far."""
        self._written.record(torch.cuda.current_stream(self._gpu))
        self._stream.wait_event(self._written)

    def copy(self, targets_and_sources: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        with torch.cuda.stream(self._stream):
            for target, source in targets_and_sources:
                target.copy_(source, non_blocking=True)
                # The next copy cannot start until this kernel has run, which leaves the copy
                # engine free for any copy of the script's own that is waiting.
                self._scratch.add_(1)
        self._copied.record(self._stream)

    def arrived(self, wait: bool) -> bool:
        if wait:
            self._copied.synchronize()
        return bool(self._copied.query())


class GpuStaging:
    """One GPU's float32 copy of its variables' part of the staging arena.

    A snapshot is written here, and a reply is subtracted from here, at the speed of the GPU's own
    memory. Neither may happen until the last `download` or `upload` has arrived.
    """

    def __init__(self, gpu: torch.device, runs: Iterable[Sequence[Span]], host: Arena) -> None:
        """Each run is of spans that follow one another in the arena."""
        self.views: dict[Span, torch.Tensor] = {}
        self._runs: list[tuple[int, torch.Tensor]] = []
        self._host = torch.from_numpy(host)
        self._side = SideStream(gpu)
        for run in runs:
            begin, end = run[0][0], run[-1][1]
            on_gpu = torch.zeros(end - begin, dtype=torch.float32, device=gpu)
            self._runs.append((begin, on_gpu))
            for first, last in run:
                self.views[first, last] = on_gpu.narrow(0, first - begin, last - first)

    def _chunks(self, span: Span) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Of that part of the arena, on the GPU and on the host."""
        for offset, on_gpu in self._runs:
            end = min(span[1], offset + on_gpu.numel())
            for begin in range(max(span[0], offset), end, CHUNK_FLOATS):
                size = min(CHUNK_FLOATS, end - begin)
                yield on_gpu.narrow(0, begin - offset, size), self._host.narrow(0, begin, size)

    def download(self, spans: Iterable[Span], *others: tuple[torch.Tensor, torch.Tensor]) -> None:
        """`others` are more targets on the host, each with its source."""
        self._side.follow_current_stream()
        own = [(on_host, on_gpu) for span in spans for on_gpu, on_host in self._chunks(span)]
        self._side.copy([*own, *others])

    def upload(self, span: Span) -> None:
        self._side.copy(self._chunks(span))

    def arrived(self, wait: bool) -> bool:
        return self._side.arrived(wait)


class GpuTimer:
    def __init__(self, gpu: torch.device) -> None:
        self._gpu = gpu
        self._started = torch.cuda.Event(enable_timing=True)
        self._stopped = torch.cuda.Event(enable_timing=True)

    def start(self) -> None:
        self._started.record(torch.cuda.current_stream(self._gpu))

    def stop(self) -> None:
        self._stopped.record(torch.cuda.current_stream(self._gpu))

    def seconds(self) -> float | None:
        if not self._stopped.query():
            return None
        return float(self._started.elapsed_time(self._stopped)) / 1000


class LateLosses:
    """Sums losses and accuracies on their GPU, and reads the sums when they reach the host."""

    def __init__(self, gpu: torch.device) -> None:
        self._gpu = gpu
        self._sums = torch.zeros(2, dtype=torch.float32, device=gpu)
        self._sent = torch.zeros_like(self._sums)
        self._on_host = pinned_arena(2, [(0, 2)], [gpu])
        self._side = SideStream(gpu)
        self._batches_summed = self._batches_sent = 0
        self._next_read = 0.0

    def add(self, loss: SupportsFloat, accuracy: SupportsFloat) -> None:
        for index, value in enumerate((loss, accuracy)):
            if isinstance(value, torch.Tensor) and is_gpu(value.device):
                self._sums[index].add_(value.detach().reshape(()).to(self._gpu))
            else:
                self._sums[index].add_(float(value))
        self._batches_summed += 1

    def take(self, wait: bool) -> Iterator[Losses]:
        """With `wait`, all that were added."""
        yield from self._receive(wait)
        if self._batches_sent or not self._batches_summed:
            return
        if wait or time.monotonic() >= self._next_read:
            self._send()
            yield from self._receive(wait)

    def forget(self) -> None:
        for _ in self.take(wait=True):
            pass

    def _send(self) -> None:
        self._sent.copy_(self._sums)
        self._sums.zero_()
        self._side.follow_current_stream()
        self._side.copy([(torch.from_numpy(self._on_host), self._sent)])
        self._batches_sent, self._batches_summed = self._batches_summed, 0
        self._next_read = time.monotonic() + _SECONDS_BETWEEN_READS

    def _receive(self, wait: bool) -> Iterator[Losses]:
        if self._batches_sent and self._side.arrived(wait):
            batches, self._batches_sent = self._batches_sent, 0
            loss, accuracy = self._on_host.tolist()
            yield Losses(loss / batches, accuracy / batches, batches)
