"""How the program is ending, which Python does not tell those who run at exit."""

import atexit
import os
import signal
import sys
import threading
from types import TracebackType
from typing import Any, NoReturn

from easgd._native import Error, InputError, stop_requested

_request: SystemExit | None = None


def error_with_code(message: str, code: int) -> Error:
    error = (InputError if code == 2 else Error)(message)
    error.exit_code = code
    return error


def code_of(error: Error) -> int:
    """One that Python has raised may carry none."""
    return getattr(error, "exit_code", 2 if isinstance(error, ValueError) else 1)


def watch_sys_exit() -> None:
    """From now on `cause` also knows of a call to `sys.exit`."""
    plain = sys.exit

    def noted_exit(code: Any = None, /) -> NoReturn:
        global _request
        _request = SystemExit(code)
        plain(code)

    forget_request()
    if getattr(plain, "__module__", None) != __name__:
        sys.exit = noted_exit


def hide_loaders_stop() -> None:
    """A stop signal also kills a data loader's processes, which is no news."""
    plain = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not (stop_requested() and str(error).startswith("DataLoader worker")):
            plain(kind, error, trace)

    if getattr(plain, "__module__", None) != __name__:
        sys.excepthook = hook


def may_handle_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


def forget_request() -> None:
    """For one that was caught, since the program goes on."""
    global _request
    _request = None


def cause() -> BaseException | None:
    if hasattr(sys, "ps1"):  # An interactive session outlives its exceptions.
        return None
    return getattr(sys, "last_value", _request)


def exit_now(code: int) -> NoReturn:
    """At exit, no other way is left to choose the code that a scheduler goes by."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def _end_unless_in_a_job(_number: int, _frame: object) -> None:
    if not stop_requested():
        exit_now(128 + signal.SIGTERM)


# The first process of a container ignores a signal that it has no handler for.
if os.getpid() == 1 and may_handle_signals() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
    signal.signal(signal.SIGTERM, _end_unless_in_a_job)


@atexit.register
def _exit_with_an_errors_own_code() -> None:
    if isinstance(failure := cause(), Error):
        exit_now(code_of(failure))
