"""Hosts in network namespaces of their own, each with a link to one switch. It needs root."""

import ctypes
import fcntl
import json
import multiprocessing
import os
import select
import socket
import struct
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from testbed import ip

CLONE_NEWNET, CLONE_NEWUTS = 0x40000000, 0x04000000
TUNSETIFF, TAP_WITHOUT_HEADER = 0x400454CA, 0x1002


_libc = ctypes.CDLL(None, use_errno=True)


def _enter_namespace(name: str) -> None:
    with open(f"/run/netns/{name}") as file:
        if _libc.setns(file.fileno(), CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), f"cannot enter {name}")


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    def enter(self) -> None:
        """Moves this process there. Peers find each other by host name, so that is the address."""
        _enter_namespace(self.namespace)
        if _libc.unshare(CLONE_NEWUTS):
            raise OSError(ctypes.get_errno(), "cannot take a host name of its own")
        socket.sethostname(self.address)
        for name in [name for name in os.environ if "proxy" in name.lower()]:
            del os.environ[name]

    def traffic(self) -> tuple[int, int]:
        """The bytes that it has sent and received, by the kernel's count."""
        command = ["ip", "-n", self.namespace, "-j", "-s", "link", "show", "wire"]
        counts = json.loads(subprocess.check_output(command))[0]["stats64"]
        return counts["tx"]["bytes"], counts["rx"]["bytes"]


def _open_tap(namespace: str, name: str) -> int:
    """The device lives in that namespace for as long as the descriptor is open."""
    home = os.open("/proc/self/ns/net", os.O_RDONLY)
    _enter_namespace(namespace)
    try:
        tap = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_HEADER))
        return tap
    finally:
        _libc.setns(home, CLONE_NEWNET)
        os.close(home)


def _delay_frames(other_end: dict[int, int], seconds: float) -> None:
    """Stands in for netem, which many kernels lack."""
    frames: deque[tuple[float, int, bytes]] = deque()
    while True:
        patience = max(frames[0][0] - time.monotonic(), 0) if frames else None
        for tap in select.select(list(other_end), [], [], patience)[0]:
            frames.append((time.monotonic() + seconds, other_end[tap], os.read(tap, 65536)))
        while frames and frames[0][0] <= time.monotonic():
            os.write(*frames.popleft()[1:])


@contextmanager
def hosts(count: int, mbit: float = 0, delay: float = 0) -> Iterator[list[Host]]:
    """A link carries `mbit` each way, if that is set. From host to host takes `delay` seconds."""
    made = [Host(f"easgd-{os.getpid()}-{i}", f"10.9.0.{i + 1}") for i in range(count)]
    switch = f"easgd-{os.getpid()}-switch"
    other_end: dict[int, int] = {}
    with ExitStack() as stack:
        for name in (switch, *(host.namespace for host in made)):
            ip(f"netns add {name}")
            stack.callback(ip, f"netns delete {name}")
        ip(f"-n {switch} link add switch up type bridge")
        for index, host in enumerate(made):
            ends = ((host.namespace, "wire"), (switch, f"port{index}"))
            if delay:
                near, far = (_open_tap(*end) for end in ends)
                other_end |= {near: far, far: near}
            else:
                ip(f"-n {host.namespace} link add wire type veth peer port{index} netns {switch}")
            ip(f"-n {switch} link set port{index} master switch up")
            ip(f"-n {host.namespace} address add {host.address}/24 dev wire")
            ip(f"-n {host.namespace} link set wire up")
            ip(f"-n {host.namespace} link set lo up")
            for namespace, device in ends if mbit else ():
                shaping = f"qdisc add dev {device} root tbf rate {mbit}mbit burst 8kb latency 400ms"
                subprocess.run(["tc", "-n", namespace, *shaping.split()], check=True)
        if delay:
            relay = multiprocessing.get_context("fork").Process(
                target=_delay_frames, args=(other_end, delay / 2)
            )
            relay.start()
            stack.callback(relay.join)
            stack.callback(relay.kill)
            for tap in other_end:
                os.close(tap)
        yield made
