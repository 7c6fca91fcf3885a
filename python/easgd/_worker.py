"""A training loop's life in a job, whichever framework holds its weights."""

from __future__ import annotations

import atexit
import math
import os
import re
import sys
from types import TracebackType
from typing import TYPE_CHECKING, SupportsFloat, TypeVar

from easgd import _exits, _native
from easgd._job import JobOptions, find_job, role_in
from easgd._replica import Arena, Replica

if TYPE_CHECKING:
    _Self = TypeVar("_Self", bound="EmbeddedWorker")

_OUR_FIGURES = {"kind", "time", "steps", "samples", "wire_bytes", "train_seconds"}


class JobEnded(SystemExit):
    """There is nothing more for this process to do. Uncaught, it exits with the job's code."""


class EmbeddedWorker:
    """Joins a job, and gives the replica the center's weights. The chief's are the first center.

    In a server or a dedicated chief, it does that task's work and then raises `JobEnded`.
    """

    def __init__(self, replica: Replica, options: JobOptions) -> None:
        job = find_job(options)
        self.role = role_in(job)
        self._replica = replica
        self._owner = os.getpid()
        self._code: int | None = None
        self._running = False
        self._session = _native.Session(job, replica.registry, replica, replica.threads)
        _exits.watch_sys_exit()
        atexit.register(self._finish_at_exit)
        try:
            self._running = self._session.running()
        except BaseException as failure:
            self._end_because(failure)
            raise
        if job.rank is None:
            self.finish()
            raise JobEnded(0)

    @property
    def running(self) -> bool:
        """False once the job has met its budget of `steps`, or was stopped."""
        return self._running

    @property
    def rank(self) -> int:
        return self.role.rank

    @property
    def is_chief(self) -> bool:
        return self._session.is_chief

    @property
    def steps(self) -> int:
        """This rank's, since the job was last started, those of earlier processes included."""
        return self._session.steps

    @property
    def job_steps(self) -> int:
        """Those of all workers in the whole run, as of a moment ago."""
        return self._session.job_steps

    @property
    def progress(self) -> float:
        """The share of the budget that all workers have done, for a schedule. 0 without `steps`."""
        return self._session.progress

    @property
    def exchanges(self) -> int:
        return self._session.exchanges

    @property
    def moving_rate(self) -> float:
        return self._session.moving_rate

    def record_loss(self, loss: SupportsFloat, accuracy: SupportsFloat = math.nan) -> None:
        """A batch's, for the job's progress. One that is not finite restarts from the center."""
        self._session.add_losses(float(loss), float(accuracy), 1)

    def report(self, **scores: SupportsFloat) -> None:
        """Scores of the center, for the run's metrics and for sweeps. Only rank 0's are kept."""
        for name in scores:
            if name in _OUR_FIGURES or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                raise ValueError(f"{name!r} cannot be the name of a score")
        self._session.report([(name, float(value)) for name, value in scores.items()])

    def finish(self) -> None:
        """Waits for the other workers and the last checkpoint, and takes the last center.

        It happens by itself when the program ends. Raises `JobEnded` if the job was stopped.
        """
        if code := self._conclude():
            raise JobEnded(code)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        failure: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if failure is None:
            return self.finish()
        self._end_because(failure)
        if isinstance(failure, Exception) and self._was_stopped:
            raise JobEnded(self._code) from failure

    @property
    def _was_stopped(self) -> bool:
        return self._code in (130, 143)

    def _before_step(self) -> None:
        if not self._running:
            raise JobEnded(self._conclude())

    def _after_step(self, learning_rate: float) -> None:
        _exits.forget_request()
        try:
            self._add_late_losses(wait=False)
            self._running = self._session.step(learning_rate)
        except Exception as failure:
            self._end_because(failure)
            raise

    def _add_late_losses(self, wait: bool) -> None:
        for late in self._replica.late_losses(wait):
            self._session.add_losses(*late)

    def _center_arena(self) -> Arena:
        if self._code is not None:
            return self._replica.weights
        arena = self._replica.new_arena()
        self._session.pull_center(arena)
        return arena

    def _conclude(self) -> int:
        if self._code is None:
            self._running = False
            try:
                self._add_late_losses(wait=True)
                self._code = self._session.finish()
            except Exception as failure:
                self._abandon(failure)
                raise
            atexit.unregister(self._finish_at_exit)
        return self._code

    def _abandon(self, failure: BaseException) -> None:
        self._running = False
        self._code = getattr(failure, "exit_code", 1)
        self._session.abandon(ascii(failure))
        atexit.unregister(self._finish_at_exit)

    def _end_because(self, failure: BaseException) -> None:
        # A stop signal also kills a data loader's processes, which the loop sees as an error.
        is_stop = isinstance(failure, KeyboardInterrupt) or _native.stop_requested()
        if self._code is not None:
            return
        if is_stop or (isinstance(failure, SystemExit) and not failure.code):
            self._conclude()
        else:
            self._abandon(failure)

    def _finish_at_exit(self) -> None:
        if os.getpid() != self._owner:
            return
        try:
            self._end_because(_exits.cause() or SystemExit())
        except _native.Error as failure:
            print(f"easgd: error: {failure}", file=sys.stderr)
            _exits.exit_now(failure.exit_code)
        if self._code and self._was_stopped:
            _exits.exit_now(self._code)
