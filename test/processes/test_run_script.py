"""What ./run does where apt lacks a package. apt, dpkg and CMake are imitations."""

import os
import shutil
import subprocess

import pytest
from conftest import ROOT

TOOLS = {
    "sudo": 'exec "$@"',
    "cmake": "echo cmake ran",
    "apt-cache": "cat offered",
    "apt-get": """[ "$1" = install ] || exit 0
        for name; do
            case $name in install | -*) continue ;; esac
            grep -qxF "$name" offered || exit 100
            echo "$name" >>installed
        done""",
    "dpkg-query": """[ "$1" = -S ] && exec grep -qx libzmq3-dev installed
        grep -qxF "$4" installed && echo installed""",
}


@pytest.fixture
def build_without(tmp_path):
    shutil.copy(ROOT / "run", tmp_path)
    (tmp_path / "installed").touch()
    for name, text in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    def build(package):
        words = (ROOT / "run").read_text().split()
        (tmp_path / "offered").write_text("".join(f"{w}\n" for w in words if w != package))
        env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        done = subprocess.run(
            ["./run", "build", "-DEASGD_ARROW_DIR="],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0 and "cmake ran" in done.stdout, done
        assert "libfmt-dev" in (tmp_path / "installed").read_text()
        return done

    return build


def test_cppzmq_may_come_with_zeromq(build_without):
    assert not build_without("cppzmq-dev").stderr
    assert "Installing" not in build_without("cppzmq-dev").stdout


def test_a_package_that_apt_lacks_is_named_with_a_remedy(build_without):
    advice = build_without("libhwy-dev").stderr
    assert "does not offer: libhwy-dev\n" in advice and "installing.md#other-systems" in advice
