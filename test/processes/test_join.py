"""`easgd train --listen` and `easgd join`, on loopback and across network namespaces."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import textwrap

import pytest
from conftest import BIN, ENDLESS, SYNTHETIC, free_addresses, tensors, wait_for

GUEST = """
    import json, os, sys, time, numpy as np, easgd
    registry = easgd.VariableRegistry()
    registry.get_variable("frozen", [500_000], easgd.Policy.FROZEN)
    x, frozen = np.zeros(20_000), np.full(500_000, float(os.environ.get("FROZEN", 1)))
    with easgd.Worker({"x": x, "frozen": frozen}, registry, communication_period=5) as worker:
        while worker.running:
            x -= 0.1 * (x - easgd.role().script["goal"])
            worker.step()
    note = {"x": x[0], "frozen": frozen[0], "steps": worker.steps}
    json.dump(note, open(f"note-{worker.rank}.json", "w"))
"""
# Like NAT, it changes addresses and ports, and lets connections through in one direction only.
FORWARDER = """
import asyncio, sys

async def pass_on(source, target):
    while data := await source.read(1 << 16):
        target.write(data)
        await target.drain()
    target.close()

async def main():
    for step in (0, 1):
        async def forward(reader, writer, port=2222 + step):
            far_reader, far_writer = await asyncio.open_connection("10.7.0.1", port)
            await asyncio.gather(pass_on(reader, far_writer), pass_on(far_reader, writer))
        await asyncio.start_server(forward, "127.0.0.1", 4000 + step)
    await asyncio.Event().wait()

asyncio.run(main())
"""


def ip(line):
    return subprocess.run(["ip", *line.split()], check=True, capture_output=True).stdout


@pytest.fixture
def hosts():
    """Two namespaces with a link between them."""
    names = [f"easgd-test-{os.getpid()}-{each}" for each in (1, 2)]
    try:
        for name in names:
            ip(f"netns add {name}")
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("needs root, iproute2 and network namespaces")
    ip(f"-n {names[0]} link add wire type veth peer wire netns {names[1]}")
    for index, name in enumerate(names):
        ip(f"-n {name} address add 10.7.0.{index + 1}/24 dev wire")
        ip(f"-n {name} link set wire up")
        ip(f"-n {name} link set lo up")
    yield names
    for name in names:
        ip(f"netns delete {name}")


def on(lab, host, *command, **env):
    env["PATH"] = f"{BIN}:{os.environ['PATH']}"
    return lab.start(shutil.which("ip"), "netns", "exec", host, *command, env=env)


def line_to_paste(job):
    wait_for(lambda: job.popen.poll() is not None or "easgd join" in job.output)
    return re.search(r".*easgd join .*", job.output)[0].strip()


def states(lab):
    return [row["state"] for row in lab.status().get("workers", [])]


@pytest.mark.parametrize("frozen", ["1", "2"])
def test_the_printed_line_joins_from_another_host(lab, hosts, frozen):
    (lab.folder / "a script.py").write_text(textwrap.dedent(GUEST))
    flags = ["--listen=10.7.0.1:2222", "--ps=2", "--workers=0", "--run-dir=run"]
    flags += ["--set=train.steps=200", "--set=script.goal=3", "--set=network.shared_memory=false"]
    job = on(lab, hosts[0], "easgd", "train", *flags, "--", sys.executable, "a script.py")
    line = line_to_paste(job)
    assert stat.S_IMODE((lab.run_dir / "job.secret").stat().st_mode) == 0o600
    stranger = re.sub("=[0-9a-f]{8}", "=12345678", line)
    assert "secret" in on(lab, hosts[1], "sh", "-c", stranger).finish(2)

    on(lab, hosts[1], "sh", "-c", line, FROZEN=frozen).finish()
    job.finish()
    center = tensors(lab.run_dir / "model.safetensors")["x"][0]
    assert lab.notes("note-*.json") == [{"x": center, "frozen": 1, "steps": 200}]
    assert center == pytest.approx(3, abs=0.01)
    counts = {row["ifname"]: row["stats64"] for row in json.loads(ip(f"-n {hosts[0]} -j -s link"))}
    moved = counts["wire"]["rx"]["bytes"] + counts["wire"]["tx"]["bytes"]
    chiefs = counts["lo"]["rx"]["bytes"]
    assert lab.summary()["wire_bytes"] == pytest.approx(moved + chiefs, rel=0.1)
    assert (moved - lab.summary()["exchange_bytes"] > 2_000_000) == (frozen == "2")


def test_a_built_in_worker_joins_through_translated_addresses(lab, hosts):
    flags = ["--listen=0.0.0.0:2222", "--ps=2", "--workers=0", "--run-dir=run"]
    job = on(lab, hosts[0], "easgd", "train", SYNTHETIC, *flags)
    line_to_paste(job)
    on(lab, hosts[1], sys.executable, "-c", FORWARDER)
    on(lab, hosts[1], "easgd", "join", "127.0.0.1:4000", "--secret-file=run/job.secret").finish()
    job.finish()
    assert lab.summary()["eval"]["accuracy"] > 0.9


def test_guests_come_and_go(lab):
    job = lab.train("--listen=127.0.0.1:0", "--workers=1", ENDLESS, "--set=network.lease_seconds=2")
    join = line_to_paste(job).split()
    first, second = lab.start(*join), lab.start(*join)
    wait_for(lambda: states(lab) == 3 * ["working"])
    first.popen.terminate()
    first.finish(143)
    os.killpg(second.popen.pid, signal.SIGKILL)
    wait_for(lambda: sorted(states(lab)) == ["left", "silent", "working"])
    assert "without a program" in lab.easgd(*join[1:], "--", "true", code=2)
    third = lab.start(*join)
    wait_for(lambda: states(lab).count("working") == 2)
    os.killpg(job.popen.pid, signal.SIGINT)
    job.finish(130)
    assert third.popen.wait() in (130, 143)

    # The run goes on without guests too.
    lab.train(f"--set=train.steps={lab.summary()['steps'] + 10}", "--resume").finish()


def test_what_cannot_take_guests_is_refused(lab):
    listen = "--listen=127.0.0.1:0"
    assert "come and go" in lab.train(listen, "--set=train.deterministic=true").finish(2)
    assert "number of workers" in lab.train(listen, "--set=elastic.moving_rate=paper").finish(2)
    assert "write host:port" in lab.train("--listen=2222").finish(2)
    assert not lab.run_dir.exists()
    assert "ended without training" in lab.program(listen, "--", "true").finish(1)
    (address,) = free_addresses(1)
    patience = "--set=network={timeout_seconds: 1, lease_seconds: 1}"
    assert "no job answers" in lab.easgd("join", address, patience, code=200)
    lab.start("easgd-ps", f"--ps-hosts={address}", "--worker-hosts=w:1")
    assert "takes no guests" in lab.easgd("join", address, code=2)
