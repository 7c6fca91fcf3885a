"""Deals a worker's lease out to a data loader, which reads ahead of the steps."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator

from easgd._native import Error, InputError, samples_at
from easgd._session import Session

_SPARE_STEPS = 32


class LeasedBatches:
    """Lists of indices, for `DataLoader(batch_sampler=...)`. They end when the job does.

    A loader asks for batches before the job can know whether they are needed. It is then given a
    filler, and the step on that batch does nothing. So does one whose samples have gone to another
    worker meanwhile.
    """

    def __init__(
        self,
        session: Session,
        look_ahead: Callable[[int], bool],
        samples: int,
        samples_a_step: int,
        batches_per_step: int,
        place: tuple[int, int],
    ) -> None:
        """`look_ahead` asks for some steps' data. `place` is a rank and its group's size."""
        rank, size = place
        if not 1 <= batches_per_step * size <= samples_a_step:
            raise InputError(
                f"batch_size is {samples_a_step}, which cannot be cut into {batches_per_step} "
                f"batches on each of {size} ranks; it counts all the samples of a worker's step"
            )
        self._session, self._look_ahead = session, look_ahead
        self._samples, self._samples_a_step = samples, samples_a_step
        count = batches_per_step * size
        self._cuts = [slice(first, None, count) for first in range(rank, count, size)]
        self._tickets: deque[int | None] = deque()
        """For each step that has been read: the lease that it is of, or None for a filler."""
        self._usual_lead: int | None = None
        self._steps = 0

    def __iter__(self) -> Iterator[list[int]]:
        return self.batches(is_endless=False)

    def batches(self, is_endless: bool) -> Iterator[list[int]]:
        """If endless, fillers follow the job's end."""
        self._tickets.clear()
        self._usual_lead = None
        while is_endless or self._look_ahead(0):
            indices = self._next_indices()
            if indices is None and self._look_ahead(self._steps_read() + 1):
                indices = self._next_indices()
            self._tickets.append(None if indices is None else self._session.lease[0])
            if indices is None:
                indices = samples_at(0, self._samples_a_step, self._samples, len(self._tickets))
            yield from (indices[cut] for cut in self._cuts)

    def _steps_read(self) -> int:
        return self._tickets.count(self._session.lease[0])

    def _next_indices(self) -> list[int] | None:
        _, seed, queued = self._session.lease
        skipped = self._steps_read() * self._samples_a_step
        indices: list[int] = []
        for begin, end in queued:
            first = min(begin + skipped, end)
            skipped -= first - begin
            last = min(end, first + self._samples_a_step - len(indices))
            indices += samples_at(first, last, self._samples, seed)
        return indices if len(indices) == self._samples_a_step else None

    def has_read_ahead(self) -> bool:
        return bool(self._tickets)

    def take_step(self) -> bool:
        """Whether the batches that have just been used count."""
        if not self._tickets:
            raise Error(
                "step() was called more often than batch_sampler() gave batches, so the job "
                "would count samples that nobody has read"
            )
        if self._usual_lead is None:
            self._usual_lead = len(self._tickets)
        self._steps += 1
        # A gradient scaler skips a step now and then.
        if len(self._tickets) > self._usual_lead + _SPARE_STEPS + self._steps // 100:
            raise Error(
                "the loop takes more batches than steps; to accumulate gradients, pass "
                "batches_per_step to batch_sampler()"
            )
        return self._tickets.popleft() == self._session.lease[0]
