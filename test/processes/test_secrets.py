import json

import pytest
from cluster import Cluster, stop_all
from conftest import ENDLESS, SYNTHETIC


def keygen(lab):
    return lab.start("easgd", "keygen").finish().strip()


def test_only_holders_of_the_secret_get_in_and_it_is_written_nowhere(lab):
    secret = keygen(lab)
    cluster = Cluster(lab, ENDLESS, env={"EASGD_SECRET": secret})
    tasks = [cluster.start(task) for task in ("ps-0", "ps-1", "worker-0")]
    strangers = [cluster.start("worker-1", env=env) for env in ({}, {"EASGD_SECRET": keygen(lab)})]
    assert "it has a job secret, and this task has none" in strangers[0].finish(2)
    assert "another job's secret" in strangers[1].finish(2)
    assert "job secret" in lab.start("easgd", "status", "run").finish(2)

    (lab.folder / "job.secret").write_text(secret.upper() + "\r\n", encoding="utf-16")
    tasks.append(cluster.start("worker-1", "--set=network.secret_file=job.secret", env={}))
    cluster.wait_for_steps(1)
    stop_all(tasks)
    written = [path.read_bytes() for path in lab.run_dir.rglob("*") if path.is_file()]
    assert not any(secret.encode() in each.lower() for each in written)
    assert not any(secret in task.output.lower() for task in lab.started[1:])


def test_a_server_without_the_secret_is_not_trusted(lab):
    cluster = Cluster(lab)
    cluster.start("ps-0")
    worker = cluster.start("worker-0", env={"EASGD_SECRET": keygen(lab)})
    assert "it has no job secret" in worker.finish(2)


def test_keygen_writes_a_private_file_once_and_train_uses_it(lab):
    lab.start("easgd", "keygen", "-o", "job.secret").finish()
    assert (lab.folder / "job.secret").stat().st_mode & 0o777 == 0o600
    assert "exists" in lab.start("easgd", "keygen", "-o", "job.secret").finish(2)
    lab.train("--set=network.secret_file=job.secret", "--set=train.steps=100").finish()
    assert "for holders of the job's secret" in (lab.run_dir / "logs/ps-0.log").read_text()


@pytest.mark.parametrize("program", ["easgd-ps", "easgd-worker"])
def test_listening_beyond_loopback_needs_a_secret(lab, program):
    job = program.split("-")[1]
    cluster = {"worker": ["a:1", "b:1"]} | {job: ["a:1", "b:1"]}
    env = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}})}
    assert "easgd keygen" in lab.start(program, SYNTHETIC, env=env).finish(2)


def test_a_bad_secret_is_refused_without_being_shown(lab):
    output = lab.train(env={"EASGD_SECRET": "hunter2"}).finish(2)
    assert "easgd keygen" in output and "hunter2" not in output
