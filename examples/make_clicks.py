"""Writes made-up clicks in the shape of Criteo's logs: a label, 13 counts and 26 hashed ids.

Usage: make_clicks.py FOLDER [TRAINING_ROWS]. The folder gets train.tsv, and eval.tsv with a tenth
as many rows. Ids follow Zipf's law. A click depends on the counts, on each id, and on pairs of ids.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

COUNTS = 13
IDS_A_COLUMN = np.tile([1e3, 5e2, 1e7, 2e6, 3e2, 20, 1e4, 6e2, 3, 1e5, 5e3, 8e6, 3e3], 2)
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def scrambled(ids: NDArray[np.uint64], salt: int) -> NDArray[np.uint64]:
    bits: NDArray[np.uint64] = (ids + np.uint64(salt << 40)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    bits ^= bits >> np.uint64(32)
    return bits


def trait(ids: NDArray[np.uint64], salt: int) -> NDArray[np.float64]:
    """A number from -1 to 1 that each id keeps."""
    return (scrambled(ids, salt) >> np.uint64(11)) / 2.0**52 - 1


def draw(rows: int, seed: int) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.uint64]]:
    """Labels, counts and ids."""
    random = np.random.default_rng(seed)
    counts = np.minimum(random.lognormal(1.5, 1.2, (rows, COUNTS)), 999).astype(np.int64)
    ranks = ((IDS_A_COLUMN + 1) ** random.random((rows, len(IDS_A_COLUMN)))).astype(np.uint64)
    ids = scrambled(ranks + (np.arange(ranks.shape[1], dtype=np.uint64) << np.uint64(32)), 0)
    ids >>= np.uint64(32)
    logits = (np.log1p(counts) - 1.7) @ np.linspace(-0.2, 0.2, COUNTS) - 1.4
    logits += 0.4 * trait(ids, 1).sum(1)
    logits += 0.5 * (trait(ids[:, ::2], 2) * trait(ids[:, 1::2], 2)).sum(1)
    return (random.logistic(size=rows) < logits).astype(np.int64), counts, ids


def as_text(labels: NDArray[np.int64], counts: NDArray[np.int64], ids: NDArray[np.uint64]) -> bytes:
    def cells(values: NDArray[np.int64], base: int, digits: int) -> NDArray[np.uint8]:
        letters = HEX[values[..., None] // base ** np.arange(digits)[::-1] % base]
        tabs = np.full((*values.shape, 1), ord("\t"), np.uint8)
        return np.concatenate([letters, tabs], axis=2).reshape(len(values), -1)

    parts = cells(labels[:, None], 2, 1), cells(counts, 10, 3), cells(ids.astype(np.int64), 16, 8)
    lines = np.concatenate(parts, axis=1)
    lines[:, -1] = ord("\n")
    return lines.tobytes()


def write(path: Path, rows: int, seed: int) -> None:
    with path.open("wb") as file:
        for first in range(0, rows, 50_000):
            file.write(as_text(*draw(min(50_000, rows - first), seed << 32 | first)))


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    folder, rows = Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 500_000
    folder.mkdir(parents=True, exist_ok=True)
    write(folder / "train.tsv", rows, 1)
    write(folder / "eval.tsv", rows // 10, 2)


if __name__ == "__main__":
    main()
