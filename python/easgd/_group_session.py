"""One place in a job for all the ranks of a group.

The leader has the C++ session. While it is in a call, it tells the followers what to do with their
weights and their shares, and then the result, so that all act on the same plan.
"""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from easgd import _exits, _native, _options, _torchrun
from easgd._group import Group
from easgd._job import Terms
from easgd._native import Error, InputError
from easgd._options import JobOptions
from easgd._replica import Arena
from easgd._session import Connection, Lease, end_if_only_planned
from easgd._tensors import TensorReplica

_CALLS = ("running", "step", "look_ahead", "pull_center", "finish", "state_file")
_USERS_CALLS = {
    "running": "step()",
    "step": "step()",
    "look_ahead": "the batch sampler",
    "pull_center": "center() or load_center()",
    "finish": "finish()",
    "state_file": "the optimizer's constructor",
}
_FIGURES = ("moving_rate", "is_chief", "steps", "exchanges", "job_steps", "progress", "lease")
_ON_EVERY_COPY = {
    "store_weights",
    "store_frozen",
    "write_all",
    "subtract_staging",
    "reset_state",
    "save_state",
    "restore_state",
}
_ON_EVERY_SHARD = _ON_EVERY_COPY | {
    "read_all",
    "fetch_weights",
    "expect_weights",
    "release_weights",
    "fetch_frozen",
    "hash_frozen",
    "take_snapshot",
    "store_staging",
    "staging_arrived",
}
_SECONDS_BEFORE_WARNING = 15


def _described(failure: Exception) -> tuple[str, int]:
    if isinstance(failure, Error):
        return str(failure), _exits.code_of(failure)
    return f"the first rank of this group has failed: {failure!r}", 1


def _on_leader(group: Group, work: Callable[[], Any]) -> Any:
    """Every rank gets its result, or its error."""
    if group.rank > 0:
        result, failure = group.share()
        if failure:
            raise _exits.error_with_code(*failure)
        return result
    try:
        result = work()
    except Exception as own:
        group.share((None, _described(own)))
        raise
    return group.share((result, None))[0]


class _LeadersReplica:
    """What the C++ session takes for the replica, and for its channel to the followers."""

    def __init__(self, session: GroupSession, replica: TensorReplica) -> None:
        self._session, self._replica = session, replica
        self._together = _ON_EVERY_SHARD if replica.is_sharded else _ON_EVERY_COPY

    def __getattr__(self, name: str) -> Any:
        if name in self._together:
            return functools.partial(self._session.order, name)
        return getattr(self._replica, name)

    def connect(self, incarnation: int, servers: list[str]) -> None:
        self._session.order("_connect", incarnation, servers)

    def send(self, order: bytes) -> None:
        self._session.order("_obey", order)

    def poll(self) -> Any:
        return self._session.order("_poll")


class GroupSession:
    moving_rate: float
    is_chief: bool
    steps: int
    exchanges: int
    job_steps: int
    progress: float
    lease: Lease

    def __init__(self, replica: TensorReplica, group: Group, terms: Terms, samples: int) -> None:
        self._replica, self._group, self._terms, self._samples = replica, group, terms, samples
        self._native: Any = None
        self._follower: _native.Follower | None = None
        self._link_failure: tuple[str, int] | None = None
        self._spare: Arena | None = None
        self._reports: list[Any] = []
        self._is_out_of_step = self._is_alone = False
        self._signals: _native.StopSignals | None = None
        # KeyboardInterrupt would reach each rank at another line. The loop ends by `running`.
        self._quiets_interrupts = (
            _exits.may_handle_signals()
            and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._quiets_interrupts:
            signal.signal(signal.SIGINT, lambda *_: None)
        self._signals = _native.StopSignals()

    def lead(self, job: _native.Job, wants_reports: bool) -> None:
        replica = self._replica
        stand_in = _LeadersReplica(self, replica)
        has_followers = any(end > begin for own in replica.shares[1:] for begin, end in own)
        self._native = _native.Session(
            job,
            replica.registry,
            stand_in,
            replica.threads,
            self._samples,
            wants_reports,
            replica.shares,
            stand_in if has_followers else None,
        )

    def running(self) -> bool:
        return bool(self._call("running"))

    def step(self, learning_rate: float, /) -> bool:
        return bool(self._call("step", learning_rate))

    def look_ahead(self, steps: int, /) -> bool:
        return bool(self._call("look_ahead", steps))

    def state_file(self) -> bytes | None:
        path: bytes | None = self._call("state_file")
        return path

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Inside it a leader that has the only share pulls the center without the followers."""
        was_alone, self._is_alone = self._is_alone, True
        try:
            yield
        finally:
            self._is_alone = was_alone

    def pull_center(self, arena: Arena, /) -> None:
        if self._is_alone:
            self._native.pull_center(arena)
            return
        self._spare = arena
        try:
            self._call("pull_center", arena)
        finally:
            self._spare = None

    def finish(self) -> int:
        code = int(self._call("finish"))
        self._leave()
        return code

    def abandon(self, reason: str, /) -> None:
        """The other ranks find out when this process ends."""
        self._is_out_of_step = True
        if self._native:
            self._native.abandon(reason)
        self._leave()

    def _leave(self) -> None:
        self._follower = self._signals = None
        if self._quiets_interrupts and _exits.may_handle_signals():
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self._quiets_interrupts = False

    def take_reports(self) -> list[Any]:
        reports, self._reports = self._reports, []
        return reports

    def add_losses(self, loss: float, accuracy: float, batches: int, /) -> None:
        if self._native:
            self._native.add_losses(loss, accuracy, batches)

    def report(self, scores: Sequence[tuple[str, float]], /) -> None:
        if self._native:
            self._native.report(scores)

    def set_extras(self, *extras: Any) -> None:
        if self._native:
            self._native.set_extras(*extras)

    def center_devices(self, index: int, /) -> list[str]:
        return list(self._native.center_devices(index))

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        """After a failure inside it, the ranks may be at different collectives."""
        if self._is_out_of_step:
            raise Error("this worker has left its job")
        try:
            yield
        except BaseException:
            self._is_out_of_step = True
            raise

    def _arrive(self, name: str) -> None:
        call, advice = _CALLS.index(name), f"every rank of a group must call {_USERS_CALLS[name]}"
        warning = threading.Timer(
            _SECONDS_BEFORE_WARNING, _native.warn, [f"waiting, since {advice}"]
        )
        if name == "pull_center":
            warning.start()
        try:
            last, first, stops = self._group.largest([call, -call, _native.stop_requested()])
        except RuntimeError as failure:
            raise _exits.error_with_code(
                f"another rank has died or has not come; {advice}", 200
            ) from failure
        finally:
            warning.cancel()
        if last != -first:
            other = _USERS_CALLS[_CALLS[-first if last == call else last]]
            raise _exits.error_with_code(
                f"another rank is in {other}, but {advice} at the same point", 1
            )
        if stops and not _native.stop_requested():
            signal.raise_signal(signal.SIGTERM)

    def _call(self, name: str, *arguments: Any) -> Any:
        with self._in_step():
            self._arrive(name)
        result, figures, reports = self._lead(name, arguments) if self._native else self._follow()
        vars(self).update(zip(_FIGURES, figures, strict=True))
        self._reports += reports
        return result

    def _lead(self, name: str, arguments: Sequence[Any]) -> Any:
        try:
            result = getattr(self._native, name)(*arguments)
        except Exception as failure:
            if not self._is_out_of_step:
                self._group.share(("raise", _described(failure)))
            raise
        answer = (
            result,
            [getattr(self._native, each) for each in _FIGURES],
            self._native.take_reports(),
        )
        with self._in_step():
            self._group.share(("return", answer))
        return answer

    def _follow(self) -> Any:
        with self._in_step():
            while (message := self._group.share())[0] not in ("return", "raise"):
                self._carry_out(*message)
        if message[0] == "raise":
            raise _exits.error_with_code(*message[1])
        return message[1]

    def order(self, name: str, *arguments: Any) -> Any:
        """Has every rank carry it out. An arena stays with the leader."""
        with self._in_step():
            self._group.share((name, [None] if name.endswith("_all") else arguments))
            return self._carry_out(name, arguments)

    def _carry_out(self, name: str, arguments: Sequence[Any]) -> Any:
        return getattr(self if name.startswith("_") else self._replica, name)(*arguments)

    def _connect(self, incarnation: int, servers: list[str]) -> None:
        terms, share = self._terms, self._replica.shares[self._group.rank]
        if self._native or all(begin == end for begin, end in share):
            return
        self._follower = _native.Follower(
            terms.config_json,
            servers,
            terms.workers,
            self._samples,
            (terms.rank or 0, incarnation, self._group.rank),
            self._replica.registry,
            share,
            self._replica,
        )

    def _obey(self, order: bytes) -> None:
        try:
            if self._follower:
                self._follower.obey(order, self._spare)
        except Error as failure:
            self._link_failure = _described(failure)

    def _poll(self) -> list[bytes]:
        report = None
        try:
            report = self._follower.report() if self._follower else None
        except Error as failure:
            self._link_failure = _described(failure)
        answers = self._group.gather((report, self._link_failure))
        for rank, (_, trouble) in enumerate(answers):
            if trouble:
                raise _exits.error_with_code(f"rank {rank} of this group: {trouble[0]}", trouble[1])
        return [each for each, _ in answers if each is not None]


def _network() -> tuple[str, int]:
    """Processes with the same one reach each other by loopback."""
    return socket.gethostname(), os.stat("/proc/self/ns/net").st_ino


def _find_job(options: JobOptions, group: Group) -> _native.Job | None:
    """On the leader."""
    if not group.is_world and _torchrun.world_size() > 1:
        return _torchrun.find_job(options, group.ranks)
    names = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "JOB_COMPLETION_INDEX")
    scheduled = set(group.gather(tuple(map(os.environ.get, names))))
    tasks = set(group.gather(os.environ.get("TF_CONFIG"))) - {None}
    found = []

    def find() -> None:
        # A scheduler's tasks may be just the ranks of this group.
        found.append(_options.find_job(options, asks_scheduler=len(scheduled) == 1))
        if len(tasks) > 1 and found[0].workers > 1:
            raise InputError(
                "the ranks of this group were started as different tasks, but a DDP or FSDP2 "
                "model makes them one worker; start each group with its own torchrun"
            )

    _on_leader(group, find)
    return found[0] if found else None


def connect_group(
    replica: TensorReplica, group: Group, options: JobOptions, samples: int
) -> Connection:
    layouts = group.gather([(each.name, each.shape) for each in replica.variables])
    if any(each != layouts[0] for each in layouts):
        raise InputError(
            "the ranks of this group have different parameters, as the stages of a pipeline do; "
            "each must have a copy or a shard of the whole model"
        )
    job: Any = _find_job(options, group)
    terms: Terms = _on_leader(group, lambda: Terms.of(job))
    end_if_only_planned(terms, replica, samples, writes=group.rank == 0)

    has_secret = "EASGD_SECRET" in os.environ or os.path.exists(terms.secret_file or "")
    reaches_servers = group.share(_network()) == _network() or (
        not terms.has_loopback_servers and (has_secret or terms.is_insecure)
    )
    takes_part = group.gather(group.rank == 0 or (replica.is_sharded and reaches_servers))
    replica.take_shares(
        _on_leader(group, lambda: _native.cut_shares(job, replica.registry, takes_part))
    )
    session = GroupSession(replica, group, terms, samples)
    try:
        _on_leader(group, lambda: session.lead(job, options.get("on_exchange") is not None))
    except BaseException:
        session.abandon("it could not start")
        raise
    return Connection(session, terms, terms.role())
