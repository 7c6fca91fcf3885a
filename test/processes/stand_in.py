"""Where the CUDA stand-in is, and how to make a program load it."""

import os
from pathlib import Path

from conftest import BIN

FOLDER = Path(os.environ.get("STAND_IN_DIR", BIN.parent / "test" / "cuda"))


def environment(build="plain", **settings):
    chosen = {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
    return chosen | {
        "EASGD_CUDA_MODULE": str(FOLDER / f"libstand_in_{build}.so"),
        "EASGD_TEST_CUDA_PLUGIN": str(FOLDER / f"libsmoothed_{build}.so"),
    }
