"""Does a kubelet's and a DNS server's part for one namespace. Each pod's own command runs as its
user and as process 1, with its variables and mounts, in a network namespace of its own."""

import base64
import os
import re
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tools import run


def host_lines(api, namespace, hidden=""):
    """The names that a cluster's DNS would give, as a hosts file, less those with `hidden`."""
    lines = ""
    slices = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    for each in api.call(slices)["items"]:
        service = each["metadata"]["labels"]["kubernetes.io/service-name"]
        for endpoint in each["endpoints"] or []:
            name = ".".join(filter(None, [endpoint.get("hostname"), service]))
            if endpoint["conditions"]["ready"] and not (hidden and hidden in name):
                lines += f"{endpoint['addresses'][0]} {name} {name}.{namespace}.svc\n"
    return lines


@dataclass
class Pod:
    spec: dict
    address: str
    network: str
    process: subprocess.Popen
    log: Path
    code: int | None = None
    is_told: bool = False

    def send(self, number):
        own = self.process.pid
        (child,) = Path(f"/proc/{own}/task/{own}/children").read_text().split()
        os.kill(int(child), number)


class PodRunner:
    def __init__(self, api, namespace, folder, prefix):
        self.api, self.namespace, self.folder, self.prefix = api, namespace, folder, prefix
        self.path = f"/api/v1/namespaces/{namespace}"
        self.pods = {}
        self.hidden = ""
        """A name with this in it does not resolve yet."""
        self.shell_suffix = ""
        self.hub = f"easgd-{os.getpid()}-hub"
        self.hosts = folder / "hosts"
        self.hosts.touch()
        (folder / "nsswitch.conf").write_text("hosts: files\n")
        run("ip", "netns", "add", self.hub)
        run("ip", "-n", self.hub, *"link add name bridge0 up type bridge".split())
        run("ip", "-n", self.hub, *"address add 10.77.0.1/24 dev bridge0".split())

    def close(self):
        for pod in self.pods.values():
            if pod.process.poll() is None:
                pod.send(signal.SIGKILL)
            pod.process.wait()
            run("ip", "netns", "delete", pod.network)
        run("ip", "netns", "delete", self.hub)

    def of_role(self, role):
        label = "app.kubernetes.io/component"
        return [pod for pod in self.pods.values() if pod.spec["metadata"]["labels"][label] == role]

    def claim(self, name):
        return self.folder / f"claim-{name}"

    def lose(self, pod):
        """As when its node goes: it is evicted, and nobody ever reports its end."""
        run("ip", "-n", pod.network, *"link delete eth0".split())
        pod.send(signal.SIGKILL)
        pod.code = pod.process.wait()
        self.api.call(f"{self.path}/pods/{pod.spec['metadata']['name']}", method="DELETE")

    def tick(self):
        for spec in self.api.call(f"{self.path}/pods")["items"]:
            pod = self.pods.get(spec["metadata"]["uid"])
            if pod is None:
                self._start(spec)
            elif "deletionTimestamp" in spec["metadata"] and pod.code is None and not pod.is_told:
                pod.is_told = True
                pod.send(signal.SIGTERM)
        for pod in self.pods.values():
            if pod.code is None and pod.process.poll() is not None:
                pod.code = pod.process.returncode
                run("ip", "-n", pod.network, *"link delete eth0".split())
                state = {"terminated": {"exitCode": pod.code}}
                self._report(pod, "Failed" if pod.code else "Succeeded", state)
        self._publish_names()

    def _report(self, pod, phase, state):
        container = pod.spec["spec"]["containers"][0]
        status = {"name": container["name"], "image": container["image"], "imageID": ""}
        status |= {"ready": False, "restartCount": 0, "state": state}
        body = {"phase": phase, "podIP": pod.address, "containerStatuses": [status]}
        body["conditions"] = [{"type": "Ready", "status": str(phase == "Running")}]
        name = pod.spec["metadata"]["name"]
        self.api.call(f"{self.path}/pods/{name}/status", {"status": body}, "PATCH")

    def _publish_names(self):
        lines = host_lines(self.api, self.namespace, self.hidden)
        if self.hosts.read_text() != lines:
            self.hosts.write_text(lines)

    def _variable(self, metadata, entry):
        source = entry.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            data = self.api.call(f"{self.path}/secrets/{secret['name']}")["data"]
            return base64.b64decode(data[secret["key"]]).decode()
        if field := source.get("fieldRef"):
            part, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", field["fieldPath"]).groups()
            return metadata[part][key]
        return entry["value"]

    def _volume(self, volume, home, group):
        claim = volume.get("persistentVolumeClaim")
        folder = self.claim(claim["claimName"]) if claim else home / volume["name"]
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, 0, group)
        folder.chmod(0o2775)
        if claim:
            self.api.call(f"{self.path}/persistentvolumeclaims/{claim['claimName']}")
        if config := volume.get("configMap"):
            for name, text in self.api.call(f"{self.path}/configmaps/{config['name']}")[
                "data"
            ].items():
                (folder / name).write_text(text)
        return folder

    def _connect(self, number):
        network, port = f"easgd-{os.getpid()}-{number}", f"port{number}"
        run("ip", "netns", "add", network)
        run("ip", "-n", self.hub, *f"link add {port} type veth peer eth0 netns {network}".split())
        run("ip", "-n", self.hub, *f"link set {port} master bridge0 up".split())
        for step in (
            f"address add 10.77.0.{number}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        ):
            run("ip", "-n", network, *step.split())
        return network

    def _start(self, pod):
        metadata, spec = pod["metadata"], pod["spec"]
        binding = {"metadata": {"name": metadata["name"]}, "target": {"name": "node"}}
        self.api.call(f"{self.path}/pods/{metadata['name']}/binding", binding)
        (container,), user = spec["containers"], spec["securityContext"]
        number = len(self.pods) + 2
        home = self.folder / f"{number}-{metadata['name']}"
        volumes = {
            each["name"]: self._volume(each, home, user["fsGroup"]) for each in spec["volumes"]
        }
        env = {each["name"]: self._variable(metadata, each) for each in container["env"]}

        sandbox = """bwrap --unshare-pid --as-pid-1 --die-with-parent --cap-add CAP_SETUID
            --cap-add CAP_SETGID --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/bin /bin
            --symlink usr/lib64 /lib64 --proc /proc --dev /dev --dir /etc""".split()
        sandbox += ["--ro-bind", self.prefix, "/usr/local", "--ro-bind", self.hosts, "/etc/hosts"]
        sandbox += ["--ro-bind", self.folder / "nsswitch.conf", "/etc/nsswitch.conf"]
        for mount in container["volumeMounts"]:
            how = "--ro-bind" if mount.get("readOnly") else "--bind"
            sandbox += [how, volumes[mount["name"]], mount["mountPath"]]
        sandbox += ["--remount-ro", "/", "--chdir", container["workingDir"], "setpriv"]
        sandbox += [f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}"]
        sandbox += [f"--groups={user['fsGroup']}"]

        def expand(found):
            return env.get(found[1], found[0]) if found[1] else "$"

        command = [re.sub(r"\$\$|\$\((\w+)\)", expand, word) for word in container["command"]]
        if command[:2] == ["sh", "-c"]:
            command[2] += self.shell_suffix
        network = self._connect(number)
        with (home / "log").open("w") as log:
            process = subprocess.Popen(
                ["ip", "netns", "exec", network, *sandbox, *command],
                env=env | {"PATH": "/usr/local/bin:/usr/bin:/usr/sbin"},
                stdout=log,
                stderr=log,
            )
        started = Pod(pod, f"10.77.0.{number}", network, process, home / "log")
        self.pods[metadata["uid"]] = started
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        self._report(started, "Running", {"running": {"startedAt": now}})
