"""Runs a Dockerfile's steps under chroot, from a bare Debian root in place of its base image."""

import os
import re
import shutil
import string
from pathlib import Path

from tools import ROOT, run

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# How this machine reaches its package mirrors, which a build would get from its engine.
HOST_FILES = """/etc/apt/apt.conf.d /etc/hosts /etc/pip.conf /etc/resolv.conf /etc/ssl/certs
    /usr/local/share/ca-certificates""".split()
HOST_VARIABLES = r"(?i).*_proxy|PIP_.*|SSL_CERT_.*|REQUESTS_CA_BUNDLE"


def bootstrap(folder, release):
    mirror = run("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian").split()[0]
    run("debootstrap", "--variant=minbase", release, folder, mirror)
    folder.chmod(0o755)
    for path in filter(Path.exists, map(Path, HOST_FILES)):
        run("cp", "-rL", "--parents", "--remove-destination", path, folder)


class Stage:
    def __init__(self, base, folder, cache):
        run("cp", "-a", base, folder)
        self.folder, self.cache, self.workdir, self.user = folder, cache, "/", "0:0"
        self.env = {
            key: value for key, value in os.environ.items() if re.fullmatch(HOST_VARIABLES, key)
        }
        self.env |= {"PATH": PATH, "HOME": "/root", "CCACHE_DIR": "/mnt"}

    def inside(self, path):
        return self.folder / path.lstrip("/")

    def copy_checkout(self, target):
        patterns = (ROOT / ".dockerignore").read_text().split()
        anywhere = [each.removeprefix("**/") for each in patterns if each.startswith("**/")]

        def ignored(folder, names):
            at_the_top = patterns if Path(folder) == ROOT else []
            return shutil.ignore_patterns(*anywhere, *at_the_top)(folder, names)

        shutil.copytree(ROOT, self.inside(target), ignore=ignored)

    def run(self, script):
        # As in a container, the root is a mount point, which `ip netns` needs.
        mounts = (
            'mount --bind "$0" "$0"; '
            'mount -t proc proc "$0/proc"; mount --rbind /dev "$0/dev"; mount --bind "$1" "$0/mnt"'
        )
        enter = [
            "unshare",
            "--mount",
            "--pid",
            "--fork",
            "sh",
            "-ec",
            f'{mounts}; shift; exec "$@"',
        ]
        chroot = ["chroot", f"--userspec={self.user}", self.folder, "env", "-C", self.workdir]
        return run(*enter, self.folder, self.cache, *chroot, "sh", "-c", script, env=self.env)


def build(dockerfile, base, folder, cache):
    """Gives the last stage."""
    stages = {}
    text = re.sub(r"(?m)^#.*\n|\\\n", "", dockerfile.read_text())
    for verb, rest in (line.split(" ", 1) for line in text.splitlines() if line):
        match verb, rest.split():
            case "FROM", ["debian:12-slim", *name]:
                stage = stages[" ".join(name)] = Stage(base, folder / str(len(stages)), cache)
            case "COPY", [".", target]:
                stage.copy_checkout(target)
            case "COPY", [origin, source, target]:
                stage.inside(target).parent.mkdir(parents=True, exist_ok=True)
                earlier = stages["AS " + origin.removeprefix("--from=")]
                run("cp", "-al", earlier.inside(source), stage.inside(target))
            case "ENV", [assignment]:
                name, value = assignment.split("=", 1)
                stage.env[name] = string.Template(value).substitute(stage.env)
            case "WORKDIR", [workdir]:
                stage.workdir = workdir
            case "USER", [user]:
                stage.user = user
            case "RUN", _:
                stage.run(rest)
            case _:
                assert verb == "CMD", f"{verb} {rest} is not understood here"
    return stage
