"""The exchange beside plain sockets and TensorFlow 1, and how a server scales.

Usage: exchanges.py BIN_DIR. `TF1_PYTHON` names TensorFlow 1.14's interpreter. It exits 1 if a
target is missed.
"""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

from racing import Command, at_least, at_most, figures, race, show, verdict

HERE = Path(__file__).resolve().parent
MIB = 64


def ours(programs: Path, *flags: str) -> Command:
    return [
        programs / "easgd",
        "bench",
        "exchange",
        f"--mib={MIB}",
        "--repeats=15",
        "--json",
        *flags,
    ]


def cipher_ms() -> float:
    """For what one core of each end seals and opens in an exchange, with CURVE's own cipher."""
    sodium = ctypes.CDLL("libsodium.so.23")
    sodium.sodium_init()
    size = 1 << 19
    plain, sealed = (ctypes.create_string_buffer(size + 16) for _ in range(2))
    key, nonce = bytes(32), bytes(24)
    start = time.perf_counter()
    for _ in range(MIB * 2):
        sodium.crypto_box_easy_afternm(sealed, plain, ctypes.c_uint64(size), nonce, key)
        if sodium.crypto_box_open_easy_afternm(
            plain, sealed, ctypes.c_uint64(size + 16), nonce, key
        ):
            raise RuntimeError("libsodium did not open its own box")
    return 1e3 * (time.perf_counter() - start)


def exchange(programs: Path) -> list[bool]:
    secret = subprocess.check_output([programs / "easgd", "keygen"], text=True).strip()
    commands = {wire: ours(programs, f"--wire={wire}") for wire in ("fp32", "bf16", "int4")}
    commands["int4 under async_diloco"] = [*commands["int4"], "--algorithm=async_diloco"]
    for name in ("fp32", "int4", "int4 under async_diloco"):
        commands[f"{name} with a secret"] = ["env", f"EASGD_SECRET={secret}", *commands[name]]
    commands["fp32 by shared memory"] = ours(programs, "--shared-memory")
    for chunks, in_flight in ((4, 2), (4, 8), (1, 4)):
        flags = f"--mib={MIB} --repeats=15 --json --chunks-a-mib={chunks} --in-flight={in_flight}"
        name = f"plain sockets, {1024 // chunks} KiB x {in_flight} in flight"
        commands[name] = [programs / "plain-sockets", *flags.split()]
    if python := os.environ.get("TF1_PYTHON"):  # Its servers listen on every interface.
        enclosed: Command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        commands["TensorFlow 1.14"] = [*enclosed, python, HERE / "tf1_exchange.py", str(MIB)]
    ms = race(
        f"One exchange of {MIB} MiB, over loopback TCP unless it says otherwise", commands, 11
    )
    plain = min(each for name, each in ms.items() if name.startswith("plain"))
    cipher = show("The cipher alone", {"libsodium": [cipher_ms() for _ in range(5)]}, "ms")[
        "libsodium"
    ]
    secured = ms["fp32 with a secret"]
    met = [
        at_most(ms["fp32"] / plain, "the time of plain sockets", 1.1),
        at_most(ms["int4 with a secret"] / plain, "that, in int4 with a secret", 1),
        at_most(ms["bf16"] / plain, "that, in bf16", 0.7),
        at_most(secured / (plain + cipher), "that and the cipher's, with a secret", 1.25),
        at_least(MIB * 2**23 / secured / 1e6, "1 Gbit/s each way, with a secret", 1),
    ]
    if not python:
        print("  SKIPPED: TensorFlow 1.14 comes from conda-forge, and there is no micromamba")
        return met
    return [*met, at_least(ms["TensorFlow 1.14"] / ms["fp32"], "the speed of TensorFlow's", 4)]


def scaling(programs: Path) -> list[bool]:
    sizes = {f"{mib} MiB": ours(programs, f"--mib={mib}", "--repeats=5") for mib in (MIB, 10 * MIB)}
    small, large = race("One exchange, by size", sizes, 5).values()
    costs: dict[str, list[float]] = {"10 workers": [], "100 workers": []}
    for _ in range(5):
        for workers in (10, 100):
            load = ours(programs, "--mib=8", f"--workers={workers}", f"--repeats={300 // workers}")
            costs[f"{workers} workers"].append(figures(load)["server_cpu_ms_a_mib"])
    few, many = show("A server's processor time for a MiB", costs, "ms").values()
    return [
        at_most(large / small, "the time for ten times the size", 11),
        at_most(many / few, "the server's time a byte, from 10 to 100 workers", 1.2),
    ]


def memory(programs: Path) -> list[bool]:
    print("A server's peak resident memory")
    met = True
    for mib, workers in ((512, 2), (32, 100)):
        load = [f"--mib={mib}", f"--workers={workers}", "--repeats=3", "--json"]
        peak = figures([programs / "easgd", "bench", "exchange", *load])["server_peak_mib"]
        limit = 1.25 * mib + 128
        print(f"  shard of {mib} MiB, {workers} clients at once: {peak:.0f} MiB of {limit:.0f}")
        met = met and 0 < peak < limit
    return [verdict("target under 1.25x the shard plus 128 MiB", met)]


if __name__ == "__main__":
    results = [met for each in (exchange, scaling, memory) for met in each(Path(sys.argv[1]))]
    sys.exit(0 if all(results) else 1)
