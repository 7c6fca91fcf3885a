"""Large input is handled, and input past a limit is refused, within 1 GiB.

`./run bench limits` measures how the time grows.
"""

import contextlib
import json
import resource
import signal
import socket
import struct
from pathlib import Path

import pytest
from cluster import Cluster
from samples import dense, table_model
from served import Served

GIB = 2**30
SYNTHETIC = {"format": "synthetic", "shape": [2], "classes": 2}


def capped(process):
    resource.prlimit(process.popen.pid, resource.RLIMIT_DATA, (GIB, GIB))
    return process


def peak_bytes(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return 1024 * int(status.split("VmHWM:")[1].split()[0])


def doubling(first, levels=40):
    return f"script:\n  a0: &a0 {first}\n" + "".join(
        f"  a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, levels)
    )


CONFIGS = {
    "aliases": (doubling("x"), "check its aliases"),
    "long aliases": (doubling("x" * 2**20, 14), "check its aliases"),
    "merges": (
        "a0: &a0 {k: 1}\n"
        + "".join(f"a{i}: &a{i} {{x: *a{i - 1}, <<: {{y: *a{i - 1}}}}}\n" for i in range(1, 30)),
        "check its aliases",
    ),
    "a loop": ("a: &a [*a]", "check its aliases"),
    "values": ("a: [" + "1," * 2_000_000 + "]", "300,000 values"),
    "keys": ("".join(f"k{i}: 1\n" for i in range(310_000)), "300,000 values"),
    "depth": ("a: " + "[" * 100_000 + "]" * 100_000, "32 deep"),
    "bytes": ("#" * 5 * 2**20, "limit of 4.0 MiB"),
    "layers": (
        json.dumps(
            {
                "model": {"layers": [dense(2)] * 5000},
                "data": SYNTHETIC,
                "optimizer": {"name": "sgd", "learning_rate": 1},
            }
        ),
        "4,096",
    ),
    "an address": ("cluster: {ps: [[::1]:2222]}", "in quotes"),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_past_a_limit(lab, name):
    (lab.folder / "job.yaml").write_text(CONFIGS[name][0])
    assert CONFIGS[name][1] in capped(lab.start("easgd", "plan", "job.yaml")).finish(2)


def test_the_widest_table_trains_and_a_wider_one_is_refused(lab):
    config = lab.config(model={"layers": [dense(2)]}, data={"train": "a.csv", "label": "y"})
    for columns, code, words in [
        (20_000, 0, "40,002 weights"),
        (20_001, 2, "20,000"),
        (300_000, 2, "262,144 cells"),
    ]:
        header = "".join(f"c{i}," for i in range(columns))
        (lab.folder / "a.csv").write_text(f"{header}y\n{'1,' * columns}p\n{'2,' * columns}q\n")
        job = capped(lab.start("easgd", "train", config, f"--run-dir={columns}", "--workers=1"))
        assert words in job.finish(code)


def test_a_model_with_an_endless_header(lab):
    header = b'{"a":[' + b"0," * 40_000_000 + b"0]}"
    (lab.folder / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    assert "4 million" in capped(lab.start("easgd", "predict", "a.safetensors", "x")).finish(2)


def test_no_client_holds_the_server_up(lab):
    served = Served(lab, table_model(lab))
    capped(served.process)
    row = {"size": 1, "kind": "a"}
    assert served.ask("predict", row | {f"k{i}": i for i in range(200_000)})[0] == 200
    assert served.ask("predict", row | {"more": [0] * 600_000})[0] == 413

    def connect(start=b""):
        client = stack.enter_context(socket.create_connection(served.address))
        with contextlib.suppress(OSError):
            client.sendall(start)
        return client

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        for start in (b"GET /" + b"a" * 40_000, b"GET / HTTP/1.1\r\n" + b"a: b\r\n" * 3000):
            assert connect(start).recv(12)[9:10] == b"4"
        connect(b"a" * 2**27)
        upload = b"POST /predict HTTP/1.1\r\nHost: a\r\nContent-Length: 16000000\r\n\r\n"
        for _ in range(80):
            connect(upload + b" " * 15_000_000)
        assert served.ask("predict", [row] * 600_000)[0] == 429
        for _ in range(min(hard - 200, 6500)):
            connect(b"GET /heal")
        connect(upload)
        assert served.ask("healthz")[0] == served.ask("predict", row)[0] == 200
        assert peak_bytes(served.process) < GIB / 2
        served.process.popen.send_signal(signal.SIGTERM)
        served.process.finish(143)


def zeromq_client(address):
    """A dealer, by ZMTP 3.0, that is free to send what no library would."""
    host, port = address.split(":")
    client = socket.create_connection((host, int(port)))
    client.sendall(b"\xff" + bytes(8) + b"\x7f\3\0" + b"NULL".ljust(52, b"\0"))
    client.recv(64, socket.MSG_WAITALL)
    ready = b"\5READY\13Socket-Type\0\0\0\6DEALER"
    client.sendall(bytes([4, len(ready)]) + ready)
    return client


def frame(size, more):
    return bytes([2 + more]) + struct.pack(">Q", size) + bytes(size)


def test_a_flood_leaves_a_parameter_server_serving(lab):
    cluster = Cluster(lab)
    server, address = capped(cluster.start("ps-0")), cluster.addresses[0]
    with zeromq_client(address) as client:
        for _ in range(500):
            client.sendall(frame(4 * 2**20, more=False))
    for endless in (frame(4 * 2**20, more=True), b"\1\0" * 2**20):
        with zeromq_client(address) as client, pytest.raises(OSError):
            for _ in range(1000):
                client.sendall(endless)
    assert "has been cut off" in server.output and peak_bytes(server) < GIB * 0.75
    for task in [*(cluster.start(name) for name in ("ps-1", "worker-1", "worker-0")), server]:
        task.finish()
