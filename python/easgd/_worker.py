"""A training loop's life in a job, whichever framework holds its weights."""

from __future__ import annotations

import atexit
import math
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import TYPE_CHECKING, SupportsFloat, TypeVar

from easgd import _exits, _native
from easgd._job import note_role
from easgd._options import Exchange, JobOptions
from easgd._replica import Arena, Replica
from easgd._session import Connection, JobEnded, connect_alone

if TYPE_CHECKING:
    _Self = TypeVar("_Self", bound="EmbeddedWorker")

_OUR_FIGURES = {"kind", "time", "steps", "samples", "wire_bytes", "train_seconds"}


def is_score_name(name: str) -> bool:
    return name not in _OUR_FIGURES and bool(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_/]*", name))


class EmbeddedWorker:
    """Joins a job, and gives the replica the center's weights. The chief's are the first center.

    In a server or a dedicated chief, it does that task's work and then raises `JobEnded`.
    """

    def __init__(
        self, replica: Replica, options: JobOptions, connection: Connection | None = None
    ) -> None:
        self._session, self._terms, self.role = connection or connect_alone(replica, options)
        note_role(self.role)
        self._replica = replica
        self._on_exchange = options.get("on_exchange")
        self._owner = os.getpid()
        self._code: int | None = None
        self._running = False
        self._has_last_center = False
        _exits.watch_sys_exit()
        _exits.hide_loaders_stop()
        atexit.register(self._finish_at_exit)
        with self._ending_on_failure(BaseException):
            self._session.set_extras(*replica.extras())
            self._running = self._session.running()
        if self._terms.rank is None:
            self.finish()
            raise JobEnded(0)

    @property
    def running(self) -> bool:
        """False once the job has met its budget, or was stopped."""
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
        """The share of the budget that all workers have done, for a schedule. 0 without one."""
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
            if not is_score_name(name):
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

    @contextmanager
    def _ending_on_failure(self, kind: type[BaseException] = Exception) -> Iterator[None]:
        try:
            yield
        except kind as failure:
            self._end_because(failure)
            raise

    def _after_step(self, learning_rate: float) -> None:
        _exits.forget_request()
        with self._ending_on_failure():
            self._add_late_losses(wait=False)
            self._running = self._session.step(learning_rate)
        self._tell_exchanges()

    def _tell_exchanges(self) -> None:
        if self._on_exchange:
            for figures in self._session.take_reports():
                self._on_exchange(Exchange(*figures))

    def _add_late_losses(self, wait: bool) -> None:
        for late in self._replica.late_losses(wait):
            self._session.add_losses(*late)

    def _center_arena(self) -> Arena:
        """It lacks the frozen variables."""
        if self._has_last_center:
            return self._replica.weights
        arena = self._replica.new_arena()
        self._session.pull_center(arena)
        return arena

    def _check_before_finishing(self) -> None:
        """For a subclass to refuse a result that would be wrong."""

    def _conclude(self) -> int:
        if self._code is None:
            try:
                self._check_before_finishing()
                self._running = False
                self._add_late_losses(wait=True)
                self._session.set_extras(*self._replica.extras())
                self._code = self._session.finish()
                self._replica.keep_last_center()
            except Exception as failure:
                self._abandon(failure)
                raise
            self._has_last_center = True
            atexit.unregister(self._finish_at_exit)
            self._tell_exchanges()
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
            _exits.exit_now(getattr(failure, "exit_code", 1))
        except Exception:  # Python would print it, and exit with 0.
            traceback.print_exc()
            _exits.exit_now(1)
        if self._code and self._was_stopped:
            _exits.exit_now(self._code)
