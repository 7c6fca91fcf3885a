"""Jobs under real schedulers, and packages in bare roots. Nothing listens beyond loopback or
outside a network namespace of the test's own."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from tools import BIN, run


@pytest.fixture(scope="session", autouse=True)
def as_root():
    if os.geteuid() != 0:
        pytest.skip("needs root, for namespaces")


@pytest.fixture(scope="session")
def prefix():
    """An installation that any user can read."""
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o755)
    run("cmake", "--install", BIN.parent, "--prefix", folder)
    yield folder
    shutil.rmtree(folder)
