"""Data, run directories and models in S3, on a real server."""

import json
import os
import signal
import time

import pytest
from cluster import Cluster
from conftest import BIN, ENDLESS, ROOT, free_addresses, tensors, wait_for
from samples import IMAGE_MODEL, TABLE_MODEL, dense, images, write_folders, write_table
from served import Served
from with_arrow import PYTHON, Store, needs_arrow, needs_minio

pytestmark = [needs_arrow, needs_minio]
RUN = "s3://bucket/run"
# Its checkpoints go up in several parts.
LARGE = {
    "model": {"layers": [dense(3000), dense(2)]},
    "data": {"format": "synthetic", "shape": [2000], "classes": 2, "train_samples": 64},
    "optimizer": {"name": "sgd", "learning_rate": 1e-4},
    "train": {"steps": 1e9, "batch_size": 2, "threads": 1},
    "checkpoint": {"every_seconds": 1, "keep": 2, "best": "none"},
}


@pytest.fixture
def store(lab, tmp_path_factory):
    made = Store(tmp_path_factory.mktemp("store"))
    lab.env = made.env
    yield made
    made.kill()


def fetched(lab, store, name="copy"):
    store.get("run", lab.folder / name)
    return lab.folder / name


def test_a_run_in_a_bucket_is_the_run_on_a_disk(lab, store):
    (lab.folder / "parts").mkdir()
    for part in range(3):
        write_table(lab.folder / f"parts/part-{part}.csv", seed=part)
    (lab.folder / "parts/_SUCCESS").touch()
    write_folders(lab.folder / "photos", *images())
    for name in ("parts", "photos"):
        store.put(lab.folder / name, name)
    data = {"train": "parts", "eval": "parts/*-1.csv", "label": "y"}
    local = lab.model("local", model=TABLE_MODEL, data=data)
    remote = data | {key: f"s3://bucket/{data[key]}" for key in ("train", "eval")}
    train = [
        "train",
        lab.config(model=TABLE_MODEL, data=remote),
        "--workers=1",
        f"--run-dir={RUN}/",
    ]
    lab.easgd(*train)
    copy = fetched(lab, store)
    assert (copy / "model.safetensors").read_bytes() == local.read_bytes()
    assert json.loads((copy / "summary.json").read_text())["status"] == "finished"
    assert '"kind":"eval"' in (copy / "metrics.jsonl").read_text()
    assert "training on" in (copy / "logs/worker-0.log").read_text()
    assert list(copy.glob("events.out.*")) and not list(lab.folder.glob("s3*"))

    assert "already finished" in lab.easgd(*train)
    assert "Resuming after 20 steps" in lab.easgd(*train, "--set=train.steps=40")
    lab.model("local", "--set=train.steps=40", model=TABLE_MODEL, data=data)
    lab.easgd("export", RUN, "-o", "s3://bucket/out.safetensors")
    odds = [
        [row["yes"] for row in lab.predictions(model, rows)]
        for model, rows in [(local, "parts"), ("s3://bucket/out.safetensors", remote["train"])]
    ]
    assert odds[0] == odds[1] and len(odds[0]) == 900
    assert json.loads(lab.easgd("status", RUN, "--json"))
    assert (fetched(lab, store, "again") / "metrics.jsonl").read_text().count('"eval"') == 2

    models = [
        lab.model(name, model=IMAGE_MODEL, data={"train": folder}).read_bytes()
        for name, folder in [("near", "photos"), ("far", "s3://bucket/photos")]
    ]
    assert models[0] == models[1]


def test_what_is_no_store_is_refused(lab, store):
    for url, words in [
        ("ftp://127.0.0.1/run", "cannot use"),
        ("s3a://bucket/run", "cannot use"),
        ("s3:/bucket/run", "cannot use"),
        ("file:///tmp/run", "cannot use"),
        ("s3://key:secret@bucket/run", "in the environment"),
        ("s3://absent/run", "absent"),
    ]:
        assert words in lab.train(f"--run-dir={url}").finish(2)
        assert words in lab.easgd("predict", url, "rows.csv", code=2)
    assert "ACCESS_KEY_ID" in lab.train(f"--run-dir={RUN}", env={"AWS_ACCESS_KEY_ID": "x"}).finish(
        2
    )
    no_hadoop = {"ARROW_LIBHDFS_DIR": "/absent", "HADOOP_HOME": "/absent", "JAVA_HOME": "/absent"}
    assert "libjvm" in lab.train("--run-dir=hdfs://127.0.0.1:1/run", env=no_hadoop).finish(2)
    assert "local path" in lab.sweep("--run-dir=s3://bucket/sweep", "--vary=train.seed=1,2", code=2)
    assert all(path.name.startswith("output-") for path in lab.folder.iterdir())


def test_the_store_dies_within_a_checkpoint_and_comes_back(lab, store):
    job = lab.train("--workers=1", f"--run-dir={RUN}", config=lab.config(**LARGE))
    wait_for(lambda: store.has("run/checkpoints/*/manifest.json") and store.is_taking_parts())
    store.kill()
    wait_for(lambda: "trying again" in job.output)
    store.start()
    wait_for(lambda: store.has("run/checkpoints/*[4-9]/manifest.json"))
    job.popen.send_signal(signal.SIGTERM)
    assert "ALARM" not in job.finish(143)
    copy = fetched(lab, store)
    assert len(list(copy.glob("checkpoints/*/manifest.json"))) == 2
    assert lab.easgd("export", copy, "-o", "out.safetensors").startswith("Wrote")
    summary = json.loads((copy / "summary.json").read_text())
    assert f"after {summary['steps']} steps" in lab.started[-1].output


def test_the_store_stays_away(lab, store):
    config = lab.config(**LARGE, network={"timeout_seconds": 4, "lease_seconds": 2})
    job = lab.train("--workers=1", f"--run-dir={RUN}", "--max-restarts=0", config=config)
    wait_for(lambda: store.has("run/checkpoints/*/manifest.json") and store.is_taking_parts())
    store.kill()
    wait_for(lambda: "no checkpoint could be made" in job.output)
    job.popen.send_signal(signal.SIGTERM)
    assert "Model:" not in job.finish(200)
    # A store that is away is not taken for an empty one.
    assert "Training" not in lab.train(f"--run-dir={RUN}", config=config).finish(200)

    store.start()
    again = lab.train("--workers=1", f"--run-dir={RUN}", config=config)
    wait_for(lambda: "Training" in again.output)
    assert "Resuming after" in again.output and "damaged" not in again.output


def test_one_chief_at_a_time_writes(lab, store):
    cluster = Cluster(lab, ENDLESS, f"--run-dir={RUN}", "--set=checkpoint.every_seconds=1")
    *_, chief, other = cluster.start_all()
    wait_for(lambda: store.has("run/checkpoints/*/manifest.json"))
    assert "another job is running" in lab.train(f"--run-dir={RUN}").finish(2)

    chief.popen.send_signal(signal.SIGSTOP)
    wait_for(lambda: "takes its place" in other.output)
    time.sleep(2)
    chief.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: "has taken over as the chief" in chief.output)
    other.popen.send_signal(signal.SIGINT)
    other.finish(130)
    assert tensors(fetched(lab, store) / "model.safetensors")


def test_a_pytorch_worker_keeps_its_state_in_the_bucket(lab, store):
    pytest.importorskip("torch")
    script = """
        import json, sys, torch, easgd.torch
        model = torch.nn.Linear(2, 1)
        inner = torch.optim.Adam(model.parameters())
        optimizer = easgd.torch.ElasticAverageOptimizer(inner, model)
        schedule = torch.optim.lr_scheduler.StepLR(inner, 1000)
        optimizer.register(schedule)
        while optimizer.running:
            optimizer.zero_grad()
            model(torch.ones(2)).sum().backward()
            optimizer.step()
            schedule.step()
        seen = [int(inner.state[model.bias]["step"]), schedule.last_epoch]
        json.dump(seen, open("seen.json", "w"))
    """
    for options, seen in [
        ([f"--run-dir={RUN}", "--set=train.steps=10"], [10, 10]),
        ([f"--run-dir={RUN}", "--set=train.steps=15"], [15, 15]),
        (["--set=train.steps=5", f"--set=train.init_from={RUN}"], [20, 5]),
    ]:
        lab.script(script, "--workers=1", *options).finish()
        assert lab.notes("seen.json") == [pytest.approx(seen, abs=1)]
    assert not list(lab.folder.glob("s3*"))


def test_two_days_are_served_without_a_restart(lab, store):
    (address,) = free_addresses(1)
    env = {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHON": str(PYTHON), "no_proxy": "127.0.0.1"}
    example = lab.start(
        ROOT / "examples/daily/run.sh", "s3://bucket/shop", address.split(":")[1], env=env
    )
    wait_for(lambda: "day-1 answers" in example.output or example.popen.poll() is not None)
    client = Served.at(f"http://{address}/")
    row = {"user": "u7", "item": 150, "history": [], "price": 20}
    answers = []
    while "day-2 answers" not in example.output:
        assert example.popen.poll() is None, example.output
        answers.append(client.ask("predict", row))
    output = example.finish()
    assert {status for status, _ in answers} == {200} and answers[0] != answers[-1]
    assert output.count("Serving") == 1 and "warning" not in output
    assert "input,request,label,0,1" in output and ",2-15000," in output

    store.get("shop/runs", lab.folder / "runs")
    first, second = (
        json.loads(path.read_text()) for path in sorted(lab.folder.glob("runs/*/summary.json"))
    )
    afresh = ["--set=train.init_from=null", "--run-dir=afresh"]
    lab.easgd("train", "runs/day-2/config.yaml", *afresh)
    alone = json.loads((lab.folder / "afresh/summary.json").read_text())
    assert second["eval"]["loss"] < alone["eval"]["loss"] and first["eval"]["auc"] > 0.75
