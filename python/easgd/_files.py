"""A worker's own files in the run directory, which may be in an object store.

A failure is an OSError. A store gets one attempt, so that it never holds training up for long.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from easgd import _native


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except _native.Error as failure:
        raise OSError(str(failure)) from None


def names_in(folder: str) -> list[str]:
    with _as_os_error():
        return [os.fsdecode(name) for name in _native.names_in(os.fsencode(folder))]


def exists(path: str) -> bool:
    folder, _, name = path.rpartition("/")
    return name in names_in(folder)


def remove(path: str) -> None:
    with _as_os_error():
        _native.remove_tree(os.fsencode(path))


@contextlib.contextmanager
def _in_transit() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="easgd-") as folder, _as_os_error():
        yield Path(folder) / "file"


@contextlib.contextmanager
def reading(path: str) -> Iterator[Path]:
    """Gives a local file with its content."""
    if not _native.is_url(os.fsencode(path)):
        yield Path(path)
        return
    with _in_transit() as copy:
        _native.copy_file(os.fsencode(path), os.fsencode(copy))
        yield copy


@contextlib.contextmanager
def writing(path: str) -> Iterator[Path]:
    """Gives a local file to write, which then replaces it whole."""
    if _native.is_url(os.fsencode(path)):
        with _in_transit() as draft:
            yield draft
            _native.copy_file(os.fsencode(draft), os.fsencode(path))
        return
    draft = Path(path + ".partial")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
