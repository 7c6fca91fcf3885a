"""The guarantees of docs/failures.md that need real processes, sockets and files."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from cluster import TASKS, Cluster, stop_all
from conftest import ENDLESS, SYNTHETIC, tensors, wait_for

SAMPLES = 12_000
PACED = "--set=network.emulate.delay=10ms"


def counting_job(lab, **data):
    """Each sample moves a row of its own by 0.02, so the model counts its uses."""
    for number, ids in enumerate(np.split(np.arange(SAMPLES), [9000, 9001, 11_000])):
        rows = "".join(f"{each},100\n" for each in ids)
        (lab.folder / f"part-{number}.csv").write_text("id,y\n" + rows)
    table = {"name": "e", "type": "embedding", "input": "id", "buckets": SAMPLES, "dim": 1}
    return lab.config(
        model={"loss": "squared_error", "layers": [table | {"init_stddev": 1e-9}]},
        data={"train": "part-*.csv", "label": "y", "categorical": ["id"]} | data,
        optimizer={"name": "sgd", "learning_rate": 1e-3},
        elastic={"row_damping": 0},
        train={"epochs": 1, "batch_size": 10, "threads": 1},
        metrics={"summary_every_seconds": 0.1},
    )


def times_trained(lab):
    weights = tensors(lab.run_dir / "model.safetensors")["e.weight"].ravel()
    return np.rint(weights / weights[weights > 1e-4].min())


STREAMED = {"stream": True, "shuffle_buffer": 700}


@pytest.mark.parametrize("data", [{}, STREAMED, STREAMED | {"samples": 5000}])
def test_an_epoch_is_one_pass_over_uneven_files(lab, data):
    lab.train("--workers=3", config=counting_job(lab, **data)).finish()
    times = times_trained(lab)
    assert times.min() == 1
    assert (times - 1).sum() == lab.summary()["coverage"]["repeated"] < 3 * 10
    assert lab.summary()["coverage"]["missed"] == 0


@pytest.mark.parametrize("data", [{}, STREAMED])
def test_no_sample_is_missed_when_a_server_and_a_worker_die_and_the_job_resumes(lab, data):
    config = counting_job(lab, **data)
    cluster = Cluster(lab, PACED, "--set=network.emulate.delay=30ms", config=config)
    tasks = cluster.start_all()
    lab.wait_until_training()
    for place in (1, 3):
        tasks[place].popen.kill()
        tasks[place].popen.wait()
        tasks[place] = cluster.start(TASKS[place])
    wait_for(lambda: "of the center, from" in tasks[1].output)
    stop_all(tasks)
    assert lab.summary()["coverage"]["missed"] > 0
    lab.train("--workers=5", config=config).finish()
    assert times_trained(lab).min() == 1


@pytest.mark.parametrize("split", ["shared", "by_worker"])
@pytest.mark.parametrize("change", ["stream=false", "shuffle_buffer=300"])
def test_no_sample_is_missed_when_a_job_resumes_with_another_way_of_reading(lab, split, change):
    config = counting_job(lab, split=split, **STREAMED)
    lab.train("--workers=2", "--set=train.steps=100", config=config).finish()
    output = lab.train("--workers=2", "--resume", f"--set=data.{change}", config=config).finish()
    assert "starts again" in output and times_trained(lab).min() == 1


def test_files_that_only_an_absent_worker_reads_are_named(lab):
    config = counting_job(lab, split="by_worker")
    cluster = Cluster(lab, "--set=network.timeout_seconds=7", config=config)
    for task in [cluster.start(task) for task in TASKS[:3]]:
        task.finish(200)
    summary = lab.summary()
    assert "/job:worker/task:1" in summary["alarm"] and "part-3.csv" in summary["alarm"]
    assert summary["coverage"]["missed"] == (times_trained(lab) == 0).sum() == 1001


@pytest.mark.parametrize("workers", [2, 3, 4])
def test_files_of_ranks_that_the_job_lacks_are_named(lab, workers):
    config = counting_job(lab, train="part-{worker}.csv")
    lab.train(f"--workers={workers}", "--set=train.steps=20", config=config).finish()
    unread = lab.summary().get("alarm", "").partition("no worker has the rank")[2]
    assert [rank for rank in range(4) if f"part-{rank}.csv" in unread] == list(range(workers, 4))


def test_unread_files_are_named_past_a_gap_in_the_ranks(lab):
    config = counting_job(lab, train="part-{worker}.csv")
    (lab.folder / "part-2.csv").rename(lab.folder / "part-old.csv")
    (lab.folder / "part-3.csv").rename(lab.folder / "part-17.csv")
    lab.train("--workers=2", "--set=train.steps=20", config=config).finish()
    alarm = lab.summary()["alarm"]
    assert "part-17.csv" in alarm and "part-old.csv" not in alarm


def test_a_chief_that_cannot_check_the_files_says_so_on_resuming(lab):
    config = counting_job(lab, train="own-{worker}.csv", samples=9001)
    (lab.folder / "part-0.csv").rename(lab.folder / "own-0.csv")

    def chiefs_output(*arguments):
        cluster = Cluster(lab, *arguments, config=config)
        tasks = [cluster.start(task) for task in TASKS[:3]]
        tasks.append(cluster.start(TASKS[3], "--set=data.train=part-{worker}.csv"))
        return [task.finish() for task in tasks][2]

    assert "as if they were unchanged" not in chiefs_output("--set=train.steps=100")
    assert "as if they were unchanged" in chiefs_output("--resume")


def test_a_worker_finishes_for_a_frozen_chief_which_then_changes_nothing(lab):
    cluster = Cluster(lab, PACED, "--set=train.steps=1500", "--set=checkpoint.every_seconds=0.2")
    tasks = cluster.start_all()
    wait_for(lab.checkpoints)
    chief = tasks.pop(2)
    chief.popen.send_signal(signal.SIGSTOP)
    outputs = [task.finish() for task in tasks]
    assert "/job:worker/task:0" in outputs[0] and "is gone" in outputs[0]
    assert "takes its place" in outputs[2]
    assert lab.summary()["status"] == "finished" and lab.summary()["eval"]["accuracy"] > 0.9

    def results():
        files = [*lab.run_dir.glob("*.*"), *lab.run_dir.glob("checkpoints/*/*")]
        return {path: path.read_bytes() for path in files if path.is_file()}

    before = results()
    chief.popen.send_signal(signal.SIGCONT)
    chief.finish()
    assert results() == before


def test_a_worker_that_is_still_loading_when_its_job_ends_exits_0(lab):
    cluster = Cluster(lab, "--set=train.steps=100", "--set=network.timeout_seconds=3")
    arguments = [SYNTHETIC, *cluster.common, "--task-index=1", "--set=data.train_samples=1000000"]
    late = lab.start("easgd-worker", *arguments)
    resident_pages = Path(f"/proc/{late.popen.pid}/statm")
    wait_for(lambda: int(resident_pages.read_text().split()[1]) > 10_000)
    late.popen.send_signal(signal.SIGSTOP)
    for task in [cluster.start(task) for task in TASKS[:3]]:
        task.finish()
    late.popen.send_signal(signal.SIGCONT)
    assert "has finished" in late.finish()


def test_a_chief_that_returns_takes_its_place_back(lab):
    cluster = Cluster(lab, ENDLESS)
    tasks = cluster.start_all()
    lab.wait_until_training()
    tasks[2].popen.kill()
    wait_for(lambda: "takes its place" in tasks[3].output)
    tasks[2] = cluster.start("worker-0")
    wait_for(lambda: "another task has taken over" in tasks[3].output)
    cluster.wait_for_steps(0)
    stop_all(tasks)
    assert lab.summary()["status"] == "interrupted"


def test_a_removed_directory_is_made_again_or_left_to_another_job(lab):
    cluster = Cluster(lab, ENDLESS, PACED)
    tasks = cluster.start_all()
    lab.wait_until_training()
    lab.run_dir.rename(lab.folder / "removed")
    wait_for(lab.checkpoints)
    assert "was removed under the job" in tasks[2].output
    assert "another job is running" in lab.train().finish(2)

    for task in tasks:
        task.popen.send_signal(signal.SIGSTOP)
    shutil.rmtree(lab.run_dir)
    lab.train("--set=model.layers.hidden.units=7", "--set=train.steps=50").finish()
    theirs = {path: path.read_bytes() for path in lab.run_dir.rglob("*") if path.is_file()}
    for task in tasks:
        task.popen.send_signal(signal.SIGCONT)
    assert "another job has taken" in [task.finish(1) for task in tasks][2]
    assert {path: path.read_bytes() for path in lab.run_dir.rglob("*") if path.is_file()} == theirs
    assert list(lab.folder.glob("run-displaced-*/checkpoints/*/manifest.json"))


def test_a_data_error_on_the_chief_keeps_the_center(lab):
    config = counting_job(
        lab, split="by_worker", samples=SAMPLES, normalize_label="none", **STREAMED
    )
    with (lab.folder / "part-0.csv").open("a") as file:
        file.write("7\n")
    output = lab.train("--workers=2", config=config).finish(2)
    assert "part-0.csv:9002" in output and "worker-0 exited with code 2" in output
    assert json.loads(lab.checkpoints()[-1].read_text())["samples"] > 7000


@pytest.mark.parametrize("difference", ["secret", "network.job_name"])
def test_a_stranger_at_a_servers_address_is_waited_out(lab, difference):
    ours, theirs = ({"EASGD_SECRET": lab.easgd("keygen").strip()} for _ in range(2))
    cluster = Cluster(lab, ENDLESS, "--set=network.job_name=ours", env=ours)
    tasks = cluster.start_all()
    lab.wait_until_training()
    tasks[1].popen.kill()
    tasks[1].popen.wait()
    if difference == "secret":
        stranger = cluster.start("ps-1", env=theirs)
    else:
        stranger = cluster.start("ps-1", "--set=network.job_name=theirs")
    wait_for(lambda: "another job's server answers there" in tasks[3].output)
    stranger.popen.kill()
    stranger.popen.wait()
    tasks[1] = cluster.start("ps-1")
    wait_for(lambda: "of the center, from" in tasks[1].output)
    stop_all(tasks)


def test_a_bad_rate_on_one_worker_is_refused_and_named(lab):
    cluster = Cluster(lab, PACED, "--set=train.steps=1500")
    tasks = [cluster.start(task) for task in TASKS[:3]]
    tasks.append(cluster.start("worker-1", "--set=optimizer.learning_rate=1e6"))
    for task in tasks:
        task.finish()
    summary = lab.summary()
    assert summary["eval"]["accuracy"] > 0.9
    assert [row["outliers"] > 0 for row in summary["workers"]] == [False, True]
    assert "updates from /job:worker/task:1" in summary["alarm"]


def test_a_checksum_covers_the_header_and_survives_another_layout(lab):
    lab.train("--set=train.steps=20").finish()
    path = lab.run_dir / "model.safetensors"
    content = path.read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    arrays = tensors(path)

    def exported(metadata, code):
        """Saves it again with its tensors in another order, as other libraries do."""
        entries, data = {"__metadata__": header["__metadata__"] | metadata}, b""
        for name in sorted(arrays, reverse=True):
            offsets = [len(data), len(data) + arrays[name].nbytes]
            entries[name] = header[name] | {"data_offsets": offsets}
            data += arrays[name].tobytes()
        text = json.dumps(entries, indent=1).encode()
        (lab.run_dir / "best.safetensors").write_bytes(
            len(text).to_bytes(8, "little") + text + data
        )
        return lab.easgd("export", "run", "--best", "-o", f"{code}.safetensors", code=code)

    exported({"note": "added"}, 0)
    assert "checksum does not match" in exported({"seed": "9"}, 2)
    assert "it has format 4" in exported({"easgd_format": "4"}, 2)


def test_a_torn_line_goes_and_another_hosts_log_is_its_own(lab):
    lab.train("--set=train.steps=20").finish()
    with (lab.run_dir / "metrics.jsonl").open("a") as file:
        file.write('{"kind":"tr')
    log = lab.run_dir / "logs" / "worker-1.log"
    (lab.run_dir / ".hosts/worker-1.log").write_text("another host\n")
    theirs = log.read_bytes()
    lab.train("--set=train.steps=40").finish()
    assert [line["steps"] for line in lab.metrics("eval")] == [20, 40]
    assert log.read_bytes() == theirs and list(log.parent.glob("worker-1.*.log"))
