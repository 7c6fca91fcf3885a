"""A manifest under a real kubelet and container runtime."""

import subprocess
import sys
from pathlib import Path

from tools import require, wait_for


def test_a_real_node_runs_the_job_and_replaces_a_killed_server(tmp_path, prefix):
    require("kubelet", "kube-scheduler", "containerd", "runc", "dnsmasq", "/usr/lib/cni/bridge")
    node = [sys.executable, Path(__file__).with_name("real_node.py"), tmp_path, prefix]
    inner = 'read _; exec unshare --mount --net --uts --ipc --pid --kill-child --mount-proc "$@"'
    with subprocess.Popen(
        ["unshare", "--user", "sh", "-c", inner, "sh", *node], stdin=subprocess.PIPE
    ) as child:
        own = Path(f"/proc/{child.pid}")
        wait_for(lambda: (own / "ns/user").readlink() != Path("/proc/self/ns/user").readlink())
        for name in ("uid_map", "gid_map"):
            (own / name).write_text("0 0 65536\n")
        child.communicate(b"\n")
    assert child.returncode == 0, f"the logs are in {tmp_path}"
