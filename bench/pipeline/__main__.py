"""Usage: python -m pipeline BIN parquet|serving|limits"""

import sys
import tempfile
from pathlib import Path

from pipeline import limits, reading, serving

if __name__ == "__main__":
    parts = {"parquet": reading.race, "serving": serving.race, "limits": limits.measure}
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not parts[sys.argv[2]](Path(sys.argv[1]).resolve() / "easgd", Path(scratch)))
