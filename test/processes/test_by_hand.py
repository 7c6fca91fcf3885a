"""Tasks started one by one, as a scheduler or a person would."""

import json
import signal

import pytest
from conftest import ENDLESS, ROOT, SYNTHETIC, free_addresses, wait_for


class Cluster:
    def __init__(self, lab, *common):
        self.lab = lab
        self.addresses = free_addresses(4)
        servers, workers = ",".join(self.addresses[:2]), ",".join(self.addresses[2:])
        self.common = ["--ps_hosts", servers, "--worker_hosts", workers, "--run-dir=run", *common]

    def start(self, task, *arguments):
        job, index = task.split("-")
        process = self.lab.start(
            f"easgd-{job}", SYNTHETIC, *self.common, "--task_id", index, *arguments
        )
        wait_for(lambda: process.output)
        return process

    def start_all(self):
        return [self.start(task) for task in ("ps-0", "ps-1", "worker-0", "worker-1")]


@pytest.mark.parametrize(
    "order",
    ["worker-1 worker-0 ps-1 ps-0", "ps-0 worker-1 ps-1 worker-0", "worker-0 ps-1 worker-1 ps-0"],
)
def test_tasks_start_in_any_order_and_all_exit_0(lab, order):
    cluster = Cluster(lab)
    for process in [cluster.start(task) for task in order.split()]:
        process.finish()
    assert lab.summary()["steps"] == 2000
    assert lab.summary()["eval"]["accuracy"] > 0.9


def test_a_worker_that_starts_after_the_end_exits_0(lab):
    cluster = Cluster(lab)
    servers = [cluster.start("ps-0"), cluster.start("ps-1")]
    cluster.start("worker-0").finish()
    assert "is over" in cluster.start("worker-0", "--set=train.steps=5000").finish(200)
    assert [row["steps"] for row in lab.summary()["workers"]] == [2000, 0]
    for process in [cluster.start("worker-1"), *servers]:
        process.finish()


def test_tf_config_with_a_master_that_does_not_train(lab):
    a, b, c = free_addresses(3)
    cluster = {"master": [a], "ps": [b], "worker": [c]}
    tasks = []
    for job in cluster:
        env = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}})}
        program = "easgd-ps" if job == "ps" else "easgd-worker"
        tasks.append(lab.start(program, SYNTHETIC, "--run-dir=run", env=env))
    for process in tasks:
        process.finish()
    assert [row["steps"] for row in lab.summary()["workers"]] == [2000]


def test_a_users_own_model_and_optimizer_train(lab):
    a, b = free_addresses(2)
    common = [ROOT / "examples/custom_worker.yaml", f"--cluster_spec=ps|{a},worker|{b}"]
    server = lab.start("easgd-ps", *common)
    lab.start("custom-worker", *common, "--run-dir=run").finish()
    server.finish()
    assert lab.summary()["eval"]["accuracy"] > 0.9


def test_a_missing_peer_is_named_and_ends_in_200(lab):
    cluster = Cluster(lab, "--set=network.timeout_seconds=1")
    assert "waiting for the chief" in cluster.start("ps-1").finish(200)
    for task in ("worker-0", "worker-1"):
        assert f"/job:ps/task:0 at {cluster.addresses[0]}" in cluster.start(task).finish(200)


def test_a_worker_with_another_model_is_refused_and_harms_nobody(lab):
    cluster = Cluster(lab, ENDLESS)
    tasks = [cluster.start(task) for task in ("ps-0", "ps-1", "worker-0")]
    for change in (
        "model.layers.0.units=65",
        "model.layers.0.activation=none",
        "train.batch_size=1",
    ):
        assert "differs from the job's" in cluster.start("worker-1", f"--set={change}").finish(2)
    tasks.append(cluster.start("worker-1"))
    lab.wait_until_training()
    for process in tasks:
        process.popen.send_signal(signal.SIGTERM)
    for process in tasks:
        process.finish(143)
    assert lab.summary()["status"] == "interrupted"
    assert lab.summary()["eval"]["accuracy"] > 0.9


def test_a_restarted_server_ends_the_job_with_200(lab):
    cluster = Cluster(lab, ENDLESS)
    first, second, *workers = cluster.start_all()
    lab.wait_until_training()
    second.popen.kill()
    second.popen.wait()
    cluster.start("ps-1")
    for process in [*workers, first]:
        assert "has lost this job's center" in process.finish(200)
    assert lab.summary()["status"] == "failed"


def test_a_restarted_chief_rejoins_only_with_the_jobs_settings(lab):
    cluster = Cluster(lab, ENDLESS)
    *_, chief, _ = tasks = cluster.start_all()
    lab.wait_until_training()
    chief.popen.kill()
    changed = cluster.start("worker-0", "--set=optimizer.learning_rate=0.2")
    assert "learning_rate was 0.1, and is now 0.2" in changed.finish(2)
    tasks[2] = cluster.start("worker-0")
    lab.wait_until_training()
    tasks[2].popen.terminate()
    for process in tasks:
        process.finish(143)
    assert lab.summary()["eval"]["accuracy"] > 0.9
