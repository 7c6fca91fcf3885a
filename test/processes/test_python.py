"""The Python package on NumPy arrays, alone and under `easgd train`."""

import csv
import json
import os
import re
import signal
import sys
import textwrap

import numpy as np
import pytest
from conftest import ROOT, free_addresses, tensors, wait_for

import easgd

BOWL = """
    import sys, time, numpy as np, easgd
    role = easgd.role()
    x = np.full(3, 10.0 * role.rank)
    worker = easgd.Worker({"x": x}, communication_period=3, moving_rate=0.5)
    print("joined at", x[0])
    def step():
        x[:] -= role.script.get("rate", 0.1) * (x - 2)
        worker.step()
"""
FOREVER = BOWL + "    while True: step(); time.sleep(0.001)\n"


def test_the_cluster_and_its_devices():
    cluster = easgd.ClusterSpec({"ps": ["a:1", "b:2"], "worker": ["c:3"], "chief": ["d:4"]})
    assert cluster.jobs == ["chief", "ps", "worker"] and cluster.addresses("ps") == ["a:1", "b:2"]
    merged = easgd.DeviceSpec("/job:worker/gpu:1").merged_with(easgd.DeviceSpec("/task:2"))
    assert str(merged) == "/job:worker/task:2/device:GPU:1" and merged.task == 2
    with pytest.raises(ValueError, match="/job:worker/task:0"):
        cluster.parse_device("c:3")
    role = easgd.role(cluster=cluster, task_index=0, settings={"script.sizes": [1, 2.5, "007"]})
    assert (role.rank, role.workers, role.is_chief) == (0, 1, False)
    assert role.script == {"sizes": [1, 2.5, "007"]}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"communication_period": 0}, "an argument: elastic.communication_period"),
        ({"period": 3}, "unknown option 'period'"),
        ({"settings": {"elastic.rho": 1}}, "rho"),
        ({"algorithm": "eamsgd"}, "Nesterov"),
        ({"table_period": 5}, "EmbeddingBag"),
        ({"outer_momentum": 7, "algorithm": "diloco"}, "elastic.outer_momentum"),
        ({"epochs": 1}, "needs the number of samples"),
        ({"cluster": {"worker": {0: "a:1"}}}, "a list of addresses"),
        ({"cluster": "a:1"}, "a list of addresses"),
        ({"settings": {"optimizer.clip_norm": 1}}, "the program's own"),
        ({"config": "absent.yaml"}, "absent.yaml"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises((easgd.InputError, TypeError), match=words):
        easgd.Worker({"x": np.zeros(1)}, **options)


def test_a_lone_worker_exchanges_by_the_rule_and_resumes(lab):
    registry = easgd.VariableRegistry()
    registry.get_variable("fixed", [1], easgd.Policy.FROZEN)
    arrays = {"x": np.zeros(2, np.float32), "fixed": np.ones(1)}
    options = {"communication_period": 2, "moving_rate": 0.25, "overlap": False}
    handler = signal.getsignal(signal.SIGINT)
    with easgd.Worker(arrays, registry, run_dir=lab.run_dir, steps=2, **options) as worker:
        while worker.running:
            arrays["x"] += 4
            worker.step()
        assert arrays["x"].tolist() == [6, 6] and worker.center()["x"].tolist() == [2, 2]
        with pytest.raises(easgd.JobEnded) as ended:
            worker.step()
    assert ended.value.code == 0 and signal.getsignal(signal.SIGINT) is handler
    worker.report(accuracy=0.5, bleu=7)
    assert arrays["x"].tolist() == [2, 2] and lab.summary()["exchange_bytes"] == 2 * 8
    assert lab.summary()["eval"]["bleu"] == 7 and lab.metrics("eval")[0]["steps"] == 2

    arrays = {"x": np.zeros(2), "fixed": np.zeros(1)}
    with easgd.Worker(arrays, registry, run_dir=lab.run_dir, steps=3, **options):
        assert arrays["x"].tolist() == [2, 2] and arrays["fixed"] == 1


def test_every_elastic_key_is_a_keyword():
    manual = (ROOT / "docs/config.md").read_text().split("## `elastic`")[1].split("\n## ")[0]
    keys = set(re.findall(r"^\| `(\w+)` \|", manual, re.M))
    assert "moving_rate" in keys and keys <= easgd.JobOptions.__annotations__.keys()


def test_each_exchange_is_told_of(lab):
    x, told = np.zeros(4), []
    options = {"communication_period": 2, "moving_rate": 0.5, "overlap": False}
    with easgd.Worker({"x": x}, on_exchange=told.append, run_dir=lab.run_dir, **options) as worker:
        for _ in range(5):
            x += 1
            worker.step()
    worker.report(**{"eval/loss": 3})
    assert [(each.number, each.step, each.bytes) for each in told] == [
        (1, 2, 32),
        (2, 4, 32),
        (3, 5, 32),
    ]
    assert [each.distance for each in told] == pytest.approx([4, 4, 2])
    assert all(each.seconds > 0 for each in told) and told[1].stall_seconds > 0
    assert lab.summary()["eval"]["eval/loss"] == 3


def test_a_program_is_planned_and_does_not_train(lab):
    script = BOWL.replace("moving_rate=0.5", "steps=600") + "    open('trained', 'w')"
    (lab.folder / "script.py").write_text(textwrap.dedent(script))
    flags = ["--workers=4", "--ps=2", "--set=elastic.wire=bf16", "--", sys.executable]
    plan = json.loads(lab.easgd("plan", "--json", *flags, "script.py"))
    assert (plan["trainers"], plan["steps"], plan["communication_period"]) == (4, 600, 3)
    assert [each["name"] for each in plan["variables"]] == ["x"] and len(plan["shards"]) == 2
    assert "each worker makes about 50 exchanges" in lab.easgd("plan", *flags, "script.py")
    assert "without making an easgd" in lab.easgd("plan", *flags, "-c", "pass", code=1)
    assert not (lab.folder / "trained").exists()


def test_weights_that_diverge_start_again_from_the_center():
    x, resets = np.ones(2), []
    with easgd.Worker(
        {"x": x}, on_reset=lambda: resets.append(1), communication_period=1, overlap=False
    ) as worker:
        x[0] = np.inf
        worker.step()
        assert x.tolist() == [1, 1] and resets == [1]


def test_the_launchers_word_is_last_and_a_script_need_not_finish(lab):
    loop = "    for _ in range(100 * (role.rank + 1)): step()\n"
    job = lab.script(BOWL + loop, "--ps=2", "--set=elastic.communication_period=5")
    assert "worker-1: joined at " in job.finish() and "joined at 10" not in job.output
    summary = lab.summary()
    assert (summary["status"], summary["steps"], summary["moving_rate"]) == ("finished", 300, 0.5)
    assert [round(row["achieved_period"]) for row in summary["workers"]] == [5, 5]
    assert tensors(lab.run_dir / "model.safetensors")["x"] == pytest.approx(2, abs=0.01)


def test_a_killed_chiefs_forked_child_does_not_keep_the_run(lab):
    script = """
        import os, signal, time
        import easgd, numpy
        worker = easgd.Worker({"x": numpy.ones(2, "f")}, steps=20)
        if not os.path.exists("forked"):
            open("forked", "w").close()
            if os.fork() == 0:
                os.closerange(0, 3)
                time.sleep(1000)
            os.kill(os.getpid(), signal.SIGKILL)
        while worker.running: worker.step()
        worker.finish()
    """
    assert "restarting it (1 of 3)" in lab.script(script, "--workers=1").finish()


def test_a_script_works_on_after_its_job_and_may_fork(lab):
    job = lab.script(
        BOWL
        + """    import multiprocessing, os
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,))
    child.start(); child.terminate(); child.join()
    if (copy := os.fork()) == 0: sys.exit()
    os.waitpid(copy, 0)
    while worker.running: step()
    worker.finish()
    time.sleep(role.rank)
    print("done with", child.exitcode)
    """,
        "--set=train.steps=50",
    )
    assert "worker-1: done with -15" in job.finish() and lab.summary()["steps"] == 50


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (BOWL + "    step(); 1 / 0", "ZeroDivisionError"),
        ("pass", "ended without training"),
        (BOWL + "    step(); sys.exit('bad data')", "bad data"),
    ],
)
def test_a_script_that_fails_fails_the_job(lab, script, words):
    assert words in lab.script(script).finish(1)
    assert not (lab.run_dir / "model.safetensors").exists()


@pytest.mark.parametrize(("option", "code"), [("steps=0", 2), ("steps=1", 200)])
def test_an_uncaught_error_exits_with_its_own_code(lab, option, code):
    job = {"cluster": {"ps": free_addresses(1), "worker": ["w:1"]}}
    job["settings"] = {"network.timeout_seconds": 1, "network.lease_seconds": 1}
    script = f"import easgd, numpy; easgd.Worker({{'x': numpy.ones(1)}}, {option}, **{job})"
    lab.start(sys.executable, "-c", script).finish(code)


def test_an_error_that_a_stop_signal_causes_still_saves(lab):
    loop = "    for _ in range(50): step()\n    import os; os.kill(os.getpid(), 15); 1 / 0"
    lab.script(BOWL + loop, "--workers=1", "--max-restarts=0").finish(143)
    assert (lab.summary()["status"], lab.summary()["steps"]) == ("interrupted", 50)


def test_a_worker_of_a_finished_run_gets_its_center_and_its_values(lab):
    script = (
        BOWL + "    while worker.running: step()\n    worker.finish(); print(x[0], role.script)"
    )
    flags = ["--set=train.steps=60", "--set=script={a: '1.10', b: 007, c: True, d: .5, e: 1e-3}"]
    lab.script(script, *flags).finish()
    center = float(tensors(lab.run_dir / "model.safetensors")["x"][0])
    values = {"a": "1.10", "b": "007", "c": True, "d": 0.5, "e": 0.001}
    assert f"worker-1: {center} {values}" in lab.script(script, *flags).finish()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_stop_signal_saves(lab, number, code):
    job = lab.script(FOREVER)
    lab.wait_until_training()
    assert lab.status()["status"] == "training"
    os.killpg(job.popen.pid, number)
    job.finish(code)
    assert lab.summary()["status"] == "interrupted" and len(lab.checkpoints()) == 1


def test_a_wait_lets_threads_run_and_ends_on_ctrl_c(lab):
    script = f"""
import os, signal, threading, numpy, easgd
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    easgd.Worker({{"x": numpy.zeros(1)}}, cluster={{"ps": {free_addresses(1)}, "worker": ["w:1"]}})
except KeyboardInterrupt:
    print("interrupted")
"""
    assert "interrupted" in lab.start(sys.executable, "-c", script).finish()


def test_one_script_is_every_task(lab):
    cluster = {"ps": free_addresses(2), "worker": ["w:1"], "chief": ["c:1"]}
    script = (
        BOWL.replace("\n    ", "\n")
        + "for _ in range(300): step()\nworker.finish()\nprint(round(x[0], 1))"
    )
    roles = [("worker", 0), ("chief", 0), ("ps", 0)]
    tasks = [
        lab.start(
            sys.executable,
            "-c",
            script,
            env={
                "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})
            },
        )
        for job, index in roles
    ]
    hosts = ["--ps-hosts=" + ",".join(cluster["ps"]), "--worker-hosts=w:1"]
    lab.start("easgd-ps", *hosts, "--task-index=1").finish()
    assert [task.finish().split()[-1:] for task in tasks] == [["2.0"], [], []]


def test_a_script_is_swept(lab):
    loop = """    for _ in range(30): step()
    worker.finish()
    worker.report(loss=abs(x[0] - 2))
    """
    grid = ["--vary=script.rate=0.001,0.2,oops", "--vary=elastic.communication_period=2"]
    output = lab.script(BOWL + loop, *grid, "--no-baseline", command="sweep").finish()
    assert "Recommended: rate=0.2" in output
    with (lab.run_dir / "results.csv").open() as file:
        slow, fast, broken = csv.DictReader(file)
    assert float(slow["loss"]) > 1.8 and float(fast["loss"]) < 0.1 and fast["moving_rate"] == "0.5"
    assert broken["status"] == "failed" and "UFunc" in broken["reason"]


def test_a_script_answers_prometheus(lab):
    job = lab.script(FOREVER, "--set=metrics.prometheus=0", "--workers=1")
    log = lab.run_dir / "logs" / "worker-0.log"
    wait_for(lambda: job.popen.poll() is not None or (log.exists() and "scrape" in log.read_text()))
    assert job.popen.poll() is None, job.output
