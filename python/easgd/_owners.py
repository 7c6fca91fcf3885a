"""Finds a framework's objects that matter to a worker, and that the script does not pass to it."""

import gc
from collections.abc import Iterator
from typing import TypeVar

_Kind = TypeVar("_Kind")


def instances_of(kind: type[_Kind]) -> Iterator[_Kind]:
    """It looks at every object, so it is for setting up."""
    return (each for each in gc.get_objects() if issubclass(type(each), kind))
