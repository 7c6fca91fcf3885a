"""Every way of describing a cluster trains one model."""

import json
import os
import shutil
import socket
import subprocess
import time

import pytest
from cluster import stop_all
from conftest import BIN, ENDLESS, SYNTHETIC, free_addresses, wait_for

NO_CLUSTER = "--set=cluster=null"


def start(lab, cluster, job, index, *arguments, key="cluster"):
    env = {"TF_CONFIG": json.dumps({key: cluster, "task": {"type": job, "index": index}})}
    program = "easgd-ps" if job == "ps" else "easgd-worker"
    return lab.start(program, SYNTHETIC, NO_CLUSTER, "--run-dir=run", *arguments, env=env)


def assert_one_model(lab, tasks, workers):
    for task in tasks:
        task.finish()
    summary = lab.summary()
    assert (summary["steps"], len(summary["workers"])) == (2000, workers)
    assert summary["eval"]["accuracy"] > 0.9
    return summary


def test_a_lone_task_needs_no_cluster(lab):
    assert_one_model(lab, [lab.start("easgd-worker", SYNTHETIC, NO_CLUSTER, "--run-dir=run")], 1)


def test_three_workers_and_no_ps_share_the_center(lab):
    cluster = {"worker": free_addresses(3)}
    summary = assert_one_model(lab, [start(lab, cluster, "worker", i) for i in (2, 1, 0)], 3)
    assert summary["shards"][2]["device"] == "/job:worker/task:2/device:CPU:0"
    assert all(row["steps"] > 0 for row in summary["workers"])
    for task in [start(lab, cluster, "worker", index) for index in range(3)]:
        assert "already finished" in task.finish()


def test_a_master_holds_the_center_of_a_cluster_spec(lab):
    (master,) = free_addresses(1)
    spec = f"--cluster_spec=master|{master},worker0|h:2222,worker1|h:2222"
    tasks = [
        lab.start(
            "easgd-worker", SYNTHETIC, spec, "--run-dir=run", "--job_name", job, "--task_id=0"
        )
        for job in ("worker0", "worker1", "master")
    ]
    assert len(assert_one_model(lab, tasks, 2)["shards"]) == 1


@pytest.mark.parametrize("listed", [True, False])
def test_the_chief_outlives_the_workers_and_the_evaluator(lab, listed):
    cluster = {"chief": ["c:1"], "ps": free_addresses(1), "worker": ["w:1", "w:2"]}
    if listed:
        cluster["evaluator"] = ["e:1"]
    server, evaluator = start(lab, cluster, "ps", 0), start(lab, cluster, "evaluator", 0)
    time.sleep(0 if listed else 1)  # Nobody knows to wait for it.
    workers = [start(lab, cluster, "worker", index) for index in (0, 1)]
    chief = start(lab, cluster, "chief", 0)
    chief.finish()
    assert all("leaving after" in worker.output for worker in workers)
    assert "the center after 2000 steps" in evaluator.output
    assert_one_model(lab, [server, evaluator, *workers], 2)


@pytest.mark.parametrize(("key", "has_chief"), [("cluster", True), ("sparseCluster", False)])
def test_kubeflows_dynamic_workers(lab, key, has_chief):
    servers = free_addresses(2)
    common = ["--set=network.lease_seconds=2"]
    tasks = [
        start(lab, {"worker": {}, "ps": [servers[i]]}, "ps", i, *common, key=key) for i in (0, 1)
    ]
    if has_chief:
        bare = {"worker": {}, "ps": []}
        assert "list them in the config" in start(lab, bare, "chief", 0).finish(2)
        tasks.append(start(lab, bare, "chief", 0, f"--set=cluster={{ps: {servers}}}", *common))
    for index in (0, 7):
        cluster = {"worker": {str(index): f"w{index}:2222"}, "ps": servers}
        tasks.append(
            start(lab, cluster, "worker", index, *common, "--set=train.steps=2000", key=key)
        )
    wait_for((lab.run_dir / "summary.json").exists)
    for task in tasks[: 3 if has_chief else 4]:
        task.finish()
    assert lab.summary()["steps"] == 2000


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"TF_CONFIG": ""}, "empty"),
        ({"TF_CONFIG": '{"task": {"type": "worker", "index": 1}}'}, "no cluster"),
        (
            {
                "TF_CONFIG": '{"cluster": {"worker": {"0": "w:1"}, "ps": null}, '
                '"task": {"type": "worker", "index": 0}}'
            },
            "where all the servers are",
        ),
        ({"PMI_SIZE": "4", "PMI_RANK": "0"}, "each would train alone"),
    ],
)
def test_a_task_never_trains_alone_by_accident(lab, env, words):
    assert words in lab.start("easgd-worker", SYNTHETIC, NO_CLUSTER, env=env).finish(2)
    assert not (lab.folder / "runs").exists()


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    "host",
    [
        "localhost",
        pytest.param("[::1]", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6")),
    ],
)
def test_names_and_ipv6(lab, host):
    cluster = {"ps": [free_addresses(1)[0].replace("127.0.0.1", host)], "worker": ["w:1"]}
    assert_one_model(lab, [start(lab, cluster, job, 0) for job in cluster], 1)


def test_a_server_may_listen_elsewhere_than_its_cluster_says(lab):
    (real,) = free_addresses(1)
    server = start(lab, {"ps": ["ps-0.service:2222"], "worker": ["w:1"]}, "ps", 0, "--listen", real)
    assert_one_model(lab, [server, start(lab, {"ps": [real], "worker": ["w:1"]}, "worker", 0)], 1)


MOVING_SERVER = """
ip link set lo up && mount --bind hosts /etc/hosts || exit 1
set -- "$1" --cluster_spec='ps|ps-0.job:2222,worker|w:1' --run-dir=run --set=train.steps=1e9 \\
  --set=network.lease_seconds=2
until_logged() { until [ "$(grep -c "$1" "run/logs/$2.log")" -ge "$3" ]; do sleep 0.05; done; }
easgd-worker "$@" & worker=$!
easgd-ps "$@" --listen=127.0.0.2 & server=$!
until_logged 'its name does not resolve yet' worker-0 1
echo '127.0.0.2 ps-0.job' >hosts
until [ -s run/metrics.jsonl ]; do sleep 0.05; done
kill -KILL $server
echo '127.0.0.3 ps-0.job' >hosts
easgd-ps "$@" --listen=127.0.0.3 & server=$!
until_logged 'from 1 worker' ps-0 1
kill $worker $server
wait $worker
"""


def test_a_name_appears_late_and_then_moves(lab):
    (lab.folder / "hosts").touch()
    alone = ["--map-root-user", "--mount", "--net"]
    if (
        not shutil.which("ip")
        or subprocess.run(["unshare", *alone, "true"], check=False).returncode
    ):
        pytest.skip("needs iproute2 and namespaces")
    env = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    script = ["sh", "-c", MOVING_SERVER, "sh", SYNTHETIC]
    lab.start(shutil.which("unshare"), *alone, *script, env=env).finish(143)
    assert lab.summary()["eval"]["accuracy"] > 0.9


def test_a_chief_that_holds_the_center_is_stopped_alone_and_comes_back(lab):
    cluster = {"chief": free_addresses(1), "worker": ["w:1"]}
    chief, worker = (start(lab, cluster, job, 0, ENDLESS) for job in cluster)
    lab.wait_until_training()
    stop_all([chief])
    chief = start(lab, cluster, "chief", 0, ENDLESS)
    wait_for(lambda: "from 1 worker" in chief.output)
    lab.wait_until_training()
    stop_all([chief, worker])
    assert lab.summary()["steps"] == int(worker.output.split("leaving after ")[1].split()[0])
