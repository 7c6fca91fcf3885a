"""The made-up clicks as a rival gets them: in memory, scaled, and with ids already in buckets."""

import make_clicks
import numpy as np
from numpy.typing import NDArray

COLUMNS, WIDTH, UNITS = len(make_clicks.IDS_A_COLUMN), 16, (128, 64)
BUCKETS = np.minimum(4 * make_clicks.IDS_A_COLUMN, 500_000).astype(np.int64)
RATE, FIRST_SUM = 0.02, 1e-3


def load(
    rows: int, seed: int
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int64]]:
    """Labels, numbers, and each column's bucket."""
    labels, counts, ids = make_clicks.draw(rows, seed)
    numbers = np.log1p(counts)
    numbers = (numbers - numbers.mean(0)) / numbers.std(0)
    return labels.astype(np.float32), numbers.astype(np.float32), ids.astype(np.int64) % BUCKETS
