"""The sbatch script under a real Slurm of two nodes, and `easgd task` under a real mpirun."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest
from tools import BIN, ROOT, SYNTHETIC, daemon, require, run, steps_done, summary, wait_for

CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/{host}.socket,cred_expire=5
DebugFlags=NO_CONF_HASH
StateSaveLocation={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/spool-%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
MpiDefault=none
MailProg=/bin/true
GresTypes=gpu
NodeName=node09 NodeAddr=host09 NodeHostname=host09 CPUs=3 Gres=gpu:2
NodeName=node10 NodeAddr=host10 NodeHostname=host10 CPUs=2 Gres=gpu:1
PartitionName=all Nodes=node[09-10] Default=YES
"""
# Slurm listens on every interface, so the head and each node get a network of their own.
ENCLOSURE = """
hostname head; mount --bind "$0/hosts" /etc/hosts; mount -t tmpfs tmpfs /run; ip link set lo up
ip link add name switch up type bridge; ip address add 10.78.0.1/24 dev switch
for node in node09 node10; do
  ip netns add $node; ip link add $node up master switch type veth peer eth0 netns $node
  ip -n $node address add $(grep host${node#node} /etc/hosts | cut -d' ' -f1)/24 dev eth0
  ip -n $node link set eth0 up; ip -n $node link set lo up
done
touch "$0/ready"; exec sleep infinity
"""
AWKWARD = 'my run\'s $(touch spliced) `x`; "é"'


class Slurm:
    def __init__(self, folder, holder):
        self.enter = [
            "nsenter",
            f"--target={holder.pid}",
            "--net",
            "--mount",
            "--uts",
            f"--pid=/proc/{holder.pid}/ns/pid_for_children",
            f"--wd={folder}",
        ]
        self.env = os.environ | {"SLURM_CONF": str(folder / "head.conf")}

    def __call__(self, *command, **options):
        return run(*self.enter, *command, env=self.env, **options)

    def submit(self, folder, *arguments):
        config = [ROOT / "configs/fashion_mlp.yaml", "--name=job", f"--run-dir={AWKWARD}"]
        size = ["--ps=2", "--workers=3", "--cpus=1", "--set=network.lease_seconds=2"]
        script = run(
            BIN / "easgd", "manifest", "--for=slurm", *config, *size, *arguments, cwd=folder
        )
        return self("sbatch", "--parsable", f"--chdir={folder}", input=script).strip()

    def field(self, job, name):
        return re.search(rf"\b{name}=(\S+)", self("scontrol", "show", "job", job))[1]

    def outcome(self, job):
        wait_for(lambda: self.field(job, "JobState") in ("COMPLETED", "FAILED", "CANCELLED"), 400)
        return self.field(job, "JobState")


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    require("slurmctld", "slurmd", "sbatch", "munged")
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "hosts").write_text(
        "127.0.0.1 localhost\n10.78.0.1 head\n10.78.0.9 host09\n10.78.0.10 host10\n"
    )
    # Any device will do for Slurm to count.
    (folder / "gres.conf").write_text(
        "NodeName=node09 Name=gpu File=/dev/zero,/dev/full\n"
        "NodeName=node10 Name=gpu File=/dev/zero\n"
    )
    run("mungekey", f"--keyfile={folder}/munge.key")
    with contextlib.ExitStack() as stack:
        unshare = "unshare --net --mount --uts --pid --kill-child --mount-proc sh -ec".split()
        made = Slurm(
            folder, stack.enter_context(daemon(folder / "log", *unshare, ENCLOSURE, folder))
        )
        wait_for((folder / "ready").exists, 10)
        for host in ("head", "node09", "node10"):
            # One munged for all would take a message to two nodes for a replay.
            munged = f"""munged --foreground --force --key-file={folder}/munge.key
                --socket={folder}/{host}.socket --pid-file={folder}/{host}.munged
                --seed-file={folder}/{host}.seed"""
            stack.enter_context(daemon(folder / "log", *made.enter, *munged.split()))
            wait_for((folder / f"{host}.socket").exists, 10)
            config = folder / f"{host}.conf"
            config.write_text(CONFIG.format(folder=folder, host=host))
            node = ["nsenter", f"--net=/run/netns/{host}", "slurmd", "-N", host]
            program = ["slurmctld"] if host == "head" else node
            stack.enter_context(daemon(folder / "log", *made.enter, *program, "-Df", config))
        wait_for(lambda: made("sinfo", "-ho%t").split() == ["idle"], 60)
        yield made


def server_of(run_dir):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_text().split("\0")
            if words[0].endswith("easgd-ps") and f"--run-dir={run_dir}" in words:
                return int(process.name)


def test_a_job_outlives_a_server_a_requeue_and_its_time_limit(slurm, tmp_path):
    job, run_dir = slurm.submit(tmp_path, "--set=train.epochs=60"), tmp_path / AWKWARD
    log = tmp_path / f"job-{job}.log"
    wait_for(lambda: steps_done(run_dir) > 500)
    servers = (run_dir / "servers.json").read_text()
    assert "host09:" in servers and "host10:" in servers
    os.kill(server_of(run_dir), signal.SIGKILL)
    wait_for(lambda: steps_done(run_dir) > 8000)
    assert "restarting it" in log.read_text()

    # The second is what --signal sends ahead of the limit.
    for count, stop in enumerate([["scontrol", "requeue"], ["scancel", "--signal=TERM"]], 1):
        slurm(*stop, job)
        wait_for(lambda: slurm.field(job, "JobState") == "PENDING")
        saved = summary(run_dir)
        assert saved["status"] == "interrupted" and slurm.field(job, "Restarts") == str(count)
        wait_for(lambda saved=saved: steps_done(run_dir) > saved["steps"])
        assert f"{saved['steps']} steps are done" in log.read_text()
    assert slurm.outcome(job) == "COMPLETED", log.read_text()
    assert summary(run_dir)["steps"] == 28125 and summary(run_dir)["eval"]["accuracy"] > 0.87
    assert not (tmp_path / "spliced").exists()
    assert (run_dir / "job.secret").stat().st_mode & 0o077 == 0


def test_a_cancelled_job_saves_and_stays_cancelled(slurm, tmp_path):
    job, run_dir = slurm.submit(tmp_path, "--set=train.epochs=1000", "--ps=0"), tmp_path / AWKWARD
    wait_for(lambda: steps_done(run_dir) > 500)
    slurm("scancel", job)
    assert slurm.outcome(job) == "CANCELLED" and slurm.field(job, "Restarts") == "0"
    assert summary(run_dir)["status"] == "interrupted"


def test_servers_take_no_gpus(slurm, tmp_path):
    """Its three workers take all that there are."""
    job, run_dir = slurm.submit(tmp_path, "--set=train.epochs=20", "--gpus=1"), tmp_path / AWKWARD
    wait_for(lambda: steps_done(run_dir) > 500)
    os.kill(server_of(run_dir), signal.SIGKILL)
    assert slurm.outcome(job) == "COMPLETED", (tmp_path / f"job-{job}.log").read_text()
    assert (len(summary(run_dir)["workers"]), len(summary(run_dir)["shards"])) == (3, 2)


def test_ranks_dealt_in_turn_find_their_hosts(slurm, tmp_path):
    flags = ["--set=cluster=null", "--set=network.insecure=true", f"--run-dir={tmp_path}"]
    slurm(
        "srun", "-n5", "-mcyclic", BIN / "easgd", "task", SYNTHETIC, "--ps=2", *flags, timeout=120
    )
    assert (len(summary(tmp_path)["workers"]), len(summary(tmp_path)["shards"])) == (3, 2)


def test_mpirun(tmp_path):
    require("mpirun")
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    mpirun = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "plm",
        "isolated",
        "-n",
        "4",
    ]
    run(*alone, *mpirun, BIN / "easgd", "task", SYNTHETIC, f"--run-dir={tmp_path}", timeout=120)
    assert summary(tmp_path)["status"] == "finished"
