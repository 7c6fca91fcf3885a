"""Server tables as model files keep them."""

import json

import numpy as np
from conftest import tensors


def ids_of(path, table):
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    entry = json.loads(content[8:start])[f"{table}.ids"]
    return np.frombuffer(content[start:][slice(*entry["data_offsets"])], "<u8").tolist()


def rows_of(path, table):
    """By id."""
    return dict(zip(ids_of(path, table), tensors(path)[f"{table}.weight"], strict=True))


def id_in_column(column, value):
    """Where several columns share a table. Stored models depend on it."""
    mask, step = 2**64 - 1, 0x9E3779B97F4A7C15

    def draw(state):
        bits = (state + step) & mask
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & mask
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & mask
        return bits ^ bits >> 31

    return draw(draw(draw(column) + int(value)))
