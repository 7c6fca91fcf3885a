"""A `state_dict()` as a file that runs no code when it is read.

It is an .npz archive. `tree` is JSON, as bytes, with the `format` and the `state`. In the state, a
JSON object has one key, which names the type of its value. The other members are the arrays.
"""

from __future__ import annotations

import json
import zipfile
from collections import Counter, OrderedDict, deque
from pathlib import Path
from typing import Any

import numpy as np
import torch

from easgd import _files
from easgd._entries import bytes_of

FORMAT = 1
_SEQUENCES = {"tuple": tuple, "set": set, "deque": deque}
_MAPS = {"Counter": Counter, "OrderedDict": OrderedDict, "dict": dict}

READ_FAILURES = (OSError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile)


def encode(value: Any, arrays: list[Any]) -> Any:
    """Raises TypeError for what a file cannot hold. A map's functions are left out."""
    if isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        arrays.append(value)
        return {"tensor": [len(arrays) - 1, str(value.dtype).partition(".")[2], list(value.shape)]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, list):
        return [encode(each, arrays) for each in value]
    for name, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return {name: [encode(each, arrays) for each in value]}
    for name, kind in _MAPS.items():
        if isinstance(value, kind):
            pairs = [list(pair) for pair in value.items() if not callable(pair[1])]
            return {name: encode(pairs, arrays)}
    raise TypeError(f"it has a {type(value).__name__}, which is not plain data")


def _decode(node: Any, archive: Any) -> Any:
    if isinstance(node, list):
        return [_decode(each, archive) for each in node]
    if not isinstance(node, dict):
        return node
    ((kind, value),) = node.items()
    if kind == "tensor":
        member, dtype, shape = value
        tensor = torch.empty(shape, dtype=getattr(torch, dtype, ""), device="cpu")
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(archive[str(member)]))
        return tensor
    if kind in ("array", "scalar"):
        return archive[str(value)] if kind == "array" else archive[str(value)][()]
    if kind == "bytes":
        return bytes.fromhex(value)
    items = _decode(value, archive)
    return _SEQUENCES[kind](items) if kind in _SEQUENCES else _MAPS[kind](dict(items))


def write(path: str, state: Any) -> None:
    """The file is replaced whole, or not at all. One tensor at a time comes to the host."""
    arrays: list[Any] = []
    tree = json.dumps({"format": FORMAT, "state": encode(state, arrays)}).encode()
    with _files.writing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in [("tree", np.frombuffer(tree, np.uint8)), *enumerate(arrays)]:
            plain = bytes_of(array) if isinstance(array, torch.Tensor) else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain, allow_pickle=False)


def read(path: str) -> Any:
    """Raises one of READ_FAILURES. Tensors are on the host."""
    with _files.reading(path) as local:
        return _read(local)


def _read(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is damaged")
    with np.load(path, allow_pickle=False) as archive:
        tree = json.loads(archive["tree"].tobytes())
        if tree["format"] != FORMAT:
            raise ValueError(f"it has format {tree['format']}, from a later release")
        return _decode(tree["state"], archive)
