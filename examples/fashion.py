"""Reads Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research) for the examples."""

import gzip
from pathlib import Path

import numpy as np
import numpy.typing as npt

FOLDER = Path("/usr/share/datasets/fashion-mnist")


def load(part: str) -> tuple[npt.NDArray[np.float32], npt.NDArray[np.int64]]:
    """`part` is "train" or "t10k"."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header)
        for name, header in (
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )
    return np.divide(pixels.reshape(-1, 28, 28), 255, dtype=np.float32), labels.astype(np.int64)
