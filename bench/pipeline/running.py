"""Runs programs, and tells what they took."""

import contextlib
import http.client
import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from tasks import free_addresses, wait_for


def cost_of(command: Sequence[str | Path], code: int = 0) -> tuple[float, float]:
    """Processor seconds, and the peak in MiB."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    assert process.stderr
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != code:
        raise RuntimeError(f"{command} ended with status {status}: {errors[:2000]!r}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def ask(
    port: int, route: str, body: str | None = None, headers: dict[str, str] | None = None
) -> bytes:
    """Empty unless the answer is a 200."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("POST" if body else "GET", route, body, headers or {})
            answer = connection.getresponse()
        except ConnectionError:
            return b""
        return answer.read() if answer.status == 200 else b""


@contextlib.contextmanager
def server(command: Sequence[str | Path], **env: str) -> Iterator[tuple[int, int]]:
    """Gives its port and its process id."""
    port = int(free_addresses(1)[0].split(":")[1])
    with subprocess.Popen(
        [*command, f"--port={port}"], env=os.environ | env, stdout=subprocess.DEVNULL
    ) as process:
        try:
            wait_for("the server", lambda: ask(port, "/healthz"), 60)
            yield port, process.pid
        finally:
            process.terminate()
