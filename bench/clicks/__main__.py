"""Usage: python -m clicks PROGRAMS films|clicks|memory|speed"""

import sys
import tempfile
from pathlib import Path

from clicks import learning, memory, speed

PARTS = {
    "films": learning.on_films,
    "clicks": learning.on_clicks,
    "memory": memory.measure,
    "speed": speed.race,
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="easgd-bench-") as scratch:
        sys.exit(0 if PARTS[sys.argv[2]](Path(sys.argv[1]), Path(scratch)) else 1)
