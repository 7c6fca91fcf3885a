"""One real node: a kubelet, containerd, runc and CNI's bridge, with the real scheduler.

Usage: real_node.py FOLDER PREFIX, as the root of new user, mount, network and process namespaces.
It runs `--for jobs` to its end there, and kills a server on the way. The machine's control groups
and kernel settings are read-only to it, so no resource limit is applied.
"""

import contextlib
import hashlib
import io
import json
import os
import re
import signal
import sys
import tarfile
from pathlib import Path

from api_server import api_server
from pod_runner import host_lines
from tools import SYNTHETIC, daemon, run, steps_done, summary, wait_for

IMAGE, GATEWAY = "localhost/easgd:test", "10.79.0.1"
ENCLOSE = f"""
for each in /sys/fs/cgroup/*/; do mount -o remount,bind,ro "$each"; done
for each in /run /var/lib /var/log; do mount -t tmpfs tmpfs $each; done
for each in /proc/sys/kernel /proc/sys/vm; do mount -o bind,ro $each $each; done
mount --make-rshared /; hostname real; ip link set lo up
ip link add name cni0 up type bridge; ip address add {GATEWAY}/24 dev cni0
ip route add default via 10.79.0.254
"""
CONTAINERD = """
version = 2
root = "{folder}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "native"
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni"}}
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "ipam": {"type": "host-local", "subnet": "10.79.0.0/24"},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failCgroupV1": False,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
    "clusterDomain": "cluster.local",
    "clusterDNS": [GATEWAY],
    "resolvConf": "",
}


def write_image(path, prefix):
    """The installed programs and their libraries. By default it sleeps, as a pod's sandbox does."""
    programs = [prefix / "bin" / name for name in ("easgd", "easgd-ps", "easgd-worker")]
    files = {*programs, Path("/usr/bin/sleep")}
    files |= set(map(Path, re.findall(r"(/\S+) \(0x", run("ldd", *programs))))
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as tar:
        for file in files:
            tar.add(file, os.path.normpath(file).replace(str(prefix), "/usr/local"))
    config = {"architecture": "amd64", "os": "linux"}
    config["config"] = {"Cmd": ["/usr/bin/sleep", "infinity"], "Env": ["PATH=/usr/local/bin"]}
    digest = hashlib.sha256(layer.getvalue()).hexdigest()
    config["rootfs"] = {"type": "layers", "diff_ids": [f"sha256:{digest}"]}
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    parts = {"config.json": config, "manifest.json": manifest}
    parts = {name: json.dumps(value).encode() for name, value in parts.items()}
    with tarfile.open(path, "w") as tar:
        for name, content in (parts | {"layer.tar": layer.getvalue()}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))


def start_node(stack, api, folder, prefix):
    """Gives the DNS server."""

    def start(name, *arguments):
        return stack.enter_context(daemon(folder / f"{name}.log", name, *arguments, env=api.env))

    (folder / "cni").mkdir()
    (folder / "cni/pods.conf").write_text(json.dumps(NETWORK))
    (folder / "containerd.toml").write_text(CONTAINERD.format(folder=folder, image=IMAGE))
    (folder / "kubelet.json").write_text(json.dumps(KUBELET))
    (folder / "hosts").touch()
    start("containerd", f"--config={folder}/containerd.toml")
    write_image(folder / "image.tar", prefix)
    run("ctr", "-n", "k8s.io", "images", "import", "--snapshotter=native", folder / "image.tar")
    access = f"--kubeconfig={api.kubeconfig}"
    start("kube-scheduler", access, "--secure-port=0", "--leader-elect=false")
    start("kubelet", access, f"--config={folder}/kubelet.json", f"--node-ip={GATEWAY}")
    names = f"--addn-hosts={folder}/hosts"
    return start("dnsmasq", "--no-daemon", "--no-resolv", "--no-hosts", "--local=/#/", names)


def main(folder, prefix):
    run("sh", "-ec", ENCLOSE)
    volume = folder / "volume"
    volume.mkdir()
    volume.chmod(0o777)
    run_dir = volume / "runs/job"
    with contextlib.ExitStack() as stack:
        api = stack.enter_context(api_server(folder, "nodelifecycle", "persistentvolume-binder"))
        dns = start_node(stack, api, folder, prefix)
        spec = {"accessModes": ["ReadWriteMany"], "capacity": {"storage": "10Gi"}}
        spec["hostPath"] = {"path": str(volume)}
        api.call("/api/v1/persistentvolumes", {"metadata": {"name": "data"}, "spec": spec})
        api.kubectl(
            "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted"
        )
        secret = run(prefix / "bin/easgd", "keygen")
        api.kubectl("create", "secret", "generic", "job", f"--from-literal=secret={secret}")
        flags = f"""--for=jobs --name=job --ps=2 --workers=2 --cpus=1 --image={IMAGE}
            --set=train.epochs=null --set=train.steps=20000 --set=network.emulate.delay=5ms"""
        text = run(prefix / "bin/easgd", "manifest", SYNTHETIC, *flags.split())
        api.apply("default", text.replace('cpu: "1"', "cpu: 100m"))  # So that one node has room.

        def until(condition):
            def look():
                lines = host_lines(api, "default").replace(".svc", ".svc.cluster.local")
                if lines != (folder / "hosts").read_text():
                    (folder / "hosts").write_text(lines)
                    dns.send_signal(signal.SIGHUP)
                (folder / "state.log").write_text(api.kubectl("get", "nodes,pods,events"))
                return condition()

            wait_for(look)

        until(lambda: steps_done(run_dir) > 0)
        os.kill(int(run("pgrep", "--newest", "--exact", "easgd-ps")), signal.SIGKILL)
        jobs = "/apis/batch/v1/namespaces/default/jobs"
        until(lambda: all("completionTime" in job["status"] for job in api.call(jobs)["items"]))
        assert api.call(f"{jobs}/job-ps")["status"]["failed"] == 1
    assert summary(run_dir)["status"] == "finished" and summary(run_dir)["eval"]["accuracy"] > 0.9


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
