"""The commands that the package installs, each of which becomes the program of its name."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    program = Path(__file__).parent / "bin" / name
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, [str(program), *sys.argv[1:]])


def easgd() -> None:
    _become("easgd")


def ps() -> None:
    _become("easgd-ps")


def worker() -> None:
    _become("easgd-worker")
