"""Runs the real programs, each test in a folder of its own, and leaves no process behind."""

import contextlib
import csv
import io
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from chromium import open_browser

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("EASGD_BIN", ROOT / "build" / "bin"))
SYNTHETIC = ROOT / "configs" / "synthetic_cluster.yaml"
ENDLESS = "--set=train.steps=1e9"
DEADLINE = 120
FRAMEWORKS = Path(os.environ.get("FRAMEWORKS_PYTHON", BIN.parent / "frameworks/bin/python"))
needs_frameworks = pytest.mark.skipif(
    not FRAMEWORKS.exists(), reason="needs FRAMEWORKS_PYTHON, with PyTorch 2.6 and the frameworks"
)
slow = pytest.mark.slow
SCRIPTS = Path(__file__).parent / "scripts"


def torchrun(processes, *arguments):
    place = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    return [FRAMEWORKS, "-m", "torch.distributed.run", *place, *arguments]


def wait_for(condition):
    end = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.02)


def tensors(path):
    """A safetensors file's float32 tensors, as arrays."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    del header["__metadata__"]
    return {
        name: np.frombuffer(content[start:][slice(*entry["data_offsets"])], "<f4").reshape(
            entry["shape"]
        )
        for name, entry in header.items()
        if entry["dtype"] == "F32"
    }


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{each.getsockname()[1]}" for each in held]


class Process:
    """A program in a session of its own, which its children share."""

    def __init__(self, command, folder, log, env, terminal):
        self.log = log
        with log.open("w") as output:
            self.popen = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdout=terminal or output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return self.log.read_text()

    def finish(self, code=0):
        assert self.popen.wait(DEADLINE) == code, self.output
        return self.output

    def session(self):
        """The command line of each live process in its session, by id."""
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, _, _, session = (folder / "stat").read_text().rsplit(")", 1)[1].split()[:4]
                if int(session) == self.popen.pid and state != "Z":
                    found[int(folder.name)] = (folder / "cmdline").read_text()
        return found

    def child(self, program, index):
        (pid,) = [
            pid
            for pid, line in self.session().items()
            if line.split("\0")[0].endswith(program) and f"--task-index={index}" in line
        ]
        return pid


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.run_dir = folder / "run"
        self.started = []
        self.env = {}

    def start(self, program, *arguments, env=None, terminal=None):
        inherited = {
            key: value
            for key, value in os.environ.items()
            if key not in ("TF_CONFIG", "EASGD_SECRET") and not key.startswith("AWS_")
        }
        inherited["CUDA_VISIBLE_DEVICES"] = ""  # The same tests on every machine.
        inherited |= {"AWS_EC2_METADATA_DISABLED": "true"} | self.env
        log = self.folder / f"output-{len(self.started)}.txt"
        command = [BIN / program, *map(str, arguments)]
        self.started.append(Process(command, self.folder, log, inherited | (env or {}), terminal))
        return self.started[-1]

    def strays(self):
        """The processes that work in this folder, as torchrun's do in sessions of their own."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (folder / "cwd").readlink() == self.folder:
                    found.append(int(folder.name))
        return [pid for pid in found if pid != os.getpid()]

    def program(self, *arguments, **options):
        """Launches a job whose workers follow `--`."""
        return self.start("easgd", "train", "--run-dir=run", *arguments, **options)

    def notes(self, pattern):
        """What scripts have left in JSON files, by the files' names."""
        return [json.loads(path.read_text()) for path in sorted(self.folder.glob(pattern))]

    def train(self, *arguments, config=SYNTHETIC, **options):
        return self.start("easgd", "train", config, "--run-dir=run", *arguments, **options)

    def easgd(self, *arguments, code=0):
        return self.start("easgd", *arguments).finish(code)

    def script(self, text, *arguments, command="train", **options):
        """Launches Python text as a job's workers."""
        (self.folder / "script.py").write_text(textwrap.dedent(text))
        python = ["--", sys.executable, "script.py"]
        return self.start("easgd", command, "--run-dir=run", *arguments, *python, **options)

    def start_sweep(self, *arguments, config=SYNTHETIC):
        short = ["--run-dir=sweep", "--ps=1", "--set=train.steps=400", "--set=train.threads=1"]
        return self.start("easgd", "sweep", config, *short, *arguments)

    def sweep(self, *arguments, code=0, **options):
        return self.start_sweep(*arguments, **options).finish(code)

    def metrics(self, kind):
        lines = map(json.loads, (self.run_dir / "metrics.jsonl").read_text().split("\n")[:-1])
        return [line for line in lines if line["kind"] == kind]

    def config(self, name="job", **sections):
        """Writes a config for a short job; the given sections replace its own."""
        usual = {"optimizer": {"name": "adagrad", "learning_rate": 0.2}}
        usual["train"] = {"steps": 20, "batch_size": 16, "threads": 1, "deterministic": True}
        (self.folder / f"{name}.yaml").write_text(json.dumps(usual | sections))
        return f"{name}.yaml"

    def model(self, name, *arguments, **sections):
        """Trains such a job on one worker, and gives its model's path."""
        config = self.config(name, **sections)
        self.easgd("train", config, f"--run-dir={name}.run", "--workers=1", *arguments)
        return self.folder / f"{name}.run" / "model.safetensors"

    def predictions(self, *arguments):
        return list(csv.DictReader(io.StringIO(self.easgd("predict", *arguments))))

    def wait_until_training(self):
        metrics = self.run_dir / "metrics.jsonl"
        before = metrics.stat().st_size if metrics.exists() else 0
        wait_for(lambda: metrics.exists() and metrics.stat().st_size > before)

    def status(self, **options):
        """What `easgd status` says, or nothing while it cannot."""
        process = self.start("easgd", "status", "run", "--json", **options)
        return json.loads(process.output) if process.popen.wait(DEADLINE) == 0 else {}

    def checkpoints(self):
        """The manifests, oldest first."""
        return sorted(self.run_dir.glob("checkpoints/*/manifest.json"))

    def summary(self):
        return json.loads((self.run_dir / "summary.json").read_text())


@pytest.fixture
def lab(tmp_path):
    made = Lab(tmp_path)
    yield made
    for process in made.started:
        for pid in [*process.session(), *made.strays()]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.popen.wait()


@pytest.fixture(scope="module")
def browser():
    yield from open_browser()
