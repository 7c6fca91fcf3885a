"""`easgd task` and `easgd manifest`, without a scheduler. `./run test cluster` has real ones."""

import datetime
import json
import signal
import subprocess
import sys

import pytest
import yaml
from conftest import BIN, ROOT, SYNTHETIC, free_addresses, wait_for

NO_CLUSTER = "--set=cluster=null"
AWKWARD = 'it\'s $(HOME) `x`: "é" #\r\n{{}} 😀'


def slurm(rank, hosts="gpu[09-10],login", counts="3(x2),1", size=7, **more):
    names = {"PROCID": rank, "STEP_NODELIST": hosts, "STEP_TASKS_PER_NODE": counts}
    return {
        f"SLURM_{key}": str(value)
        for key, value in (names | more | {"STEP_NUM_TASKS": size}).items()
    }


def plan(lab, env, *arguments):
    output = lab.start("easgd", "plan", SYNTHETIC, "--json", *arguments, env=env).finish()
    found = json.loads(output)
    return (found["task"]["job"], found["task"]["index"]), found["cluster"]


def test_slurms_ranks_become_tasks_with_servers_on_different_hosts(lab):
    plans = [plan(lab, slurm(rank), NO_CLUSTER, "--ps=2") for rank in range(7)]
    assert plans[0][1]["ps"] == ["gpu09:8888", "gpu10:8888"]
    assert [cluster[job][index] for (job, index), cluster in plans] == [
        *(f"{host}:{port}" for host in ("gpu09", "gpu10") for port in (8888, 8889, 8890)),
        "login:8888",
    ]
    assert plan(lab, slurm(1, NODEID=1, LOCALID=0), NO_CLUSTER, "--ps=2")[0] == ("ps", 1)


@pytest.mark.parametrize(
    ("hosts", "names"),
    [
        ("b,a[1-2,5]", "b a1 a2 a5"),
        ("n[008-010],m[9-10]", "n008 n009 n010 m9 m10"),
        ("r[1-2]n[01,03]-ib", "r1n01-ib r1n03-ib r2n01-ib r2n03-ib"),
    ],
)
def test_host_lists(lab, hosts, names):
    size = len(names.split())
    cluster = plan(lab, slurm(0, hosts, f"1(x{size})", size), NO_CLUSTER)[1]
    assert cluster["ps"] + cluster["worker"] == [f"{name}:8888" for name in names.split()]


@pytest.mark.parametrize(
    ("env", "arguments", "task"),
    [
        ({"JOB_COMPLETION_INDEX": "1"}, ["--job-name=worker"], ("worker", 1)),
        ({"JOB_COMPLETION_INDEX": "2"}, [], ("worker", 0)),
        ({"JOB_COMPLETION_INDEX": "2"}, ["--task-index=1"], ("worker", 1)),
        ({"PMI_RANK": "1", "PMI_SIZE": "4"}, [], ("ps", 1)),
        (slurm(0) | {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, [], ("worker", 1)),
        (slurm(0) | {"TF_CONFIG": '{"task": {"type": "worker", "index": 1}}'}, [], ("worker", 1)),
    ],
)
def test_a_rank_in_the_configs_cluster(lab, env, arguments, task):
    assert plan(lab, env, *arguments)[0] == task


@pytest.mark.parametrize(
    ("env", "arguments", "words"),
    [
        (slurm(0), [], "started 7 tasks, but the cluster lists 4"),
        (slurm(0), [NO_CLUSTER, "--ps=7"], "leaves no worker"),
        (slurm(7), [NO_CLUSTER], "SLURM_PROCID"),
        (slurm(0, "a[1-3"), [NO_CLUSTER], "SLURM_STEP_NODELIST: a bracket"),
        (slurm(0, "a[3-1]"), [NO_CLUSTER], "SLURM_STEP_NODELIST"),
        (slurm(0, "a[1-999][1-999]"), [NO_CLUSTER], "at most"),
        (slurm(0, counts="3(x2)"), [NO_CLUSTER], "does not deal 7 tasks to the 3 hosts"),
        ({"PMI_RANK": "0", "PMI_SIZE": "4"}, [NO_CLUSTER], "each would train alone"),
        ({"JOB_COMPLETION_INDEX": "1"}, [NO_CLUSTER], "each would train alone"),
        ({"JOB_COMPLETION_INDEX": "4"}, [], "the cluster lists 4"),
        ({}, [], "say which task"),
        ({}, [NO_CLUSTER, "--ps=2"], "easgd train"),
    ],
)
def test_a_task_that_cannot_be_placed_says_why(lab, env, arguments, words):
    assert words in lab.start("easgd", "task", SYNTHETIC, *arguments, env=env).finish(2)


def test_one_command_is_every_task(lab):
    port = free_addresses(1)[0].split(":")[1]
    command = ["easgd", "task", SYNTHETIC, NO_CLUSTER, "--run-dir=run", f"--port={port}"]
    for task in [
        lab.start(*command, f"--max-restarts={rank}", env=slurm(rank, "127.0.0.1", 3, 3))
        for rank in range(3)
    ]:
        task.finish()
    assert (len(lab.summary()["workers"]), len(lab.summary()["shards"])) == (2, 1)


@pytest.mark.parametrize("workers", [1, 2])
def test_servers_beside_the_workers(lab, workers):
    port = free_addresses(1)[0].split(":")[1]
    command = ["easgd", "task", SYNTHETIC, NO_CLUSTER, "--run-dir=run", f"--port={port}"]
    for task in [
        lab.start(*command, "--ps=3", "--ps-beside", env=slurm(rank, "127.0.0.1", workers, workers))
        for rank in range(workers)
    ]:
        task.finish()
    assert (len(lab.summary()["workers"]), len(lab.summary()["shards"])) == (workers, 3)


def test_a_node_is_reached_at_the_address_that_slurm_has_for_it(lab):
    scontrol = lab.folder / "scontrol"
    scontrol.write_text("#!/bin/sh\necho NodeName=gpu10 Arch=x86_64 NodeAddr=10.0.0.7 Gres=gpu:1\n")
    scontrol.chmod(0o755)
    env = slurm(0) | {"SLURMD_NODENAME": "gpu09", "PATH": str(lab.folder)}
    assert plan(lab, env, NO_CLUSTER, "--ps=2")[1]["ps"] == ["gpu09:8888", "10.0.0.7:8888"]


@pytest.mark.parametrize("task", ['{"type": "worker"}', '{"index": 0}'])
def test_with_no_cluster_a_task_is_completed_as_tensorflow_does(lab, task):
    assert plan(lab, {"TF_CONFIG": f'{{"task": {task}}}'}, NO_CLUSTER)[0] == ("worker", 0)


def test_a_scalable_job_takes_a_worker_that_its_cluster_never_listed(lab):
    server, chief = free_addresses(2)
    cluster = f"--set=cluster={json.dumps({'ps': [server], 'chief': [chief]})}"
    command = ["easgd", "task", SYNTHETIC, cluster, "--run-dir=run", "--scalable"]
    for task in [
        lab.start(*command, f"--job-name={job}", env={"JOB_COMPLETION_INDEX": index})
        for job, index in [("ps", "0"), ("chief", "0"), ("worker", "5")]
    ]:
        task.finish()
    assert [each["device"] for each in lab.summary()["workers"] if each["steps"]] == [
        "/job:worker/task:5/device:CPU:0"
    ]


def test_torchrun_is_restarted_and_its_stop_is_no_failure(lab):
    """It exits with 1 in both cases, which a TFJob would take for final."""
    torchrun = lab.folder / "torchrun"
    torchrun.write_text(
        "#!/bin/sh\n[ -e began ] || { touch began; exit 1; }\n"
        "trap 'exit 1' TERM; touch again; while :; do sleep 0.05; done\n"
    )
    torchrun.chmod(0o755)
    task = lab.start("easgd", "task", "--max-restarts=1", "--note-failure=.", "--", torchrun)
    wait_for((lab.folder / "again").exists)
    task.popen.send_signal(signal.SIGTERM)
    assert "restarting it" in task.finish(143) and (lab.folder / "143").exists()


def test_scores_are_printed_with_their_time_if_asked(lab):
    output = lab.start(
        "easgd-worker", SYNTHETIC, NO_CLUSTER, "--run-dir=run", "--set=metrics.print=timed"
    ).finish()
    stamp = next(line for line in output.splitlines() if " loss=" in line).split()[0]
    printed = datetime.datetime.strptime(stamp, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
    assert printed == pytest.approx((lab.run_dir / "summary.json").stat().st_mtime, abs=60)


def test_a_program_that_is_killed_is_started_again_with_its_settings(lab):
    script = "import os; print(os.environ['EASGD_CONFIG'], flush=True); os.kill(os.getpid(), 9)"
    flags = ["--max-restarts=1", "--run-dir=run", "--set=train.steps=5"]
    lines = lab.start("easgd", "task", *flags, "--", sys.executable, "-c", script).finish(200)
    given = [json.loads(line) for line in lines.splitlines() if line.startswith("{")]
    assert given == [{"train": {"steps": "5"}, "run_dir": str(lab.run_dir)}] * 2


def test_programs_on_one_host_share_its_cores(lab, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    program = ["--", sys.executable, "-c", "import os; print(os.environ['OMP_NUM_THREADS'])"]
    crowd = "--worker-hosts=" + ",".join(f"127.0.0.1:{port}" for port in range(1, 1001))
    assert lab.start("easgd", "task", crowd, "--task-index=1", *program).finish() == "1\n"


def manifest(target, *arguments):
    command = [BIN / "easgd", "manifest", f"--for={target}", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.decode()


def objects(*arguments):
    return {
        (each["kind"], each["metadata"]["name"]): each
        for each in yaml.safe_load_all(manifest(*arguments))
    }


def test_a_tfjob_has_the_config_and_what_each_role_needs():
    flags = "--ps=10 --workers=100 --evaluator --name=on --set=train.devices=[/gpu:0,/gpu:1]"
    made = objects("tfjob", SYNTHETIC, *flags.split(), "--set=network.secret_file=local")
    config = yaml.safe_load(made["ConfigMap", "on"]["data"]["job.yaml"])
    assert "cluster" not in config and "secret_file" not in config.get("network", {})
    assert config["model"] == yaml.safe_load(SYNTHETIC.read_text())["model"]
    assert {
        role: (
            spec["replicas"],
            spec["template"]["spec"]["containers"][0]["resources"].get("limits"),
        )
        for role, spec in made["TFJob", "on"]["spec"]["tfReplicaSpecs"].items()
    } == {
        "Chief": (1, None),
        "PS": (10, None),
        "Worker": (100, {"nvidia.com/gpu": 2}),
        "Evaluator": (1, None),
    }


def pods_in(value):
    if isinstance(value, dict) and "containers" in value.get("spec", {}):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from pods_in(each)


@pytest.mark.parametrize("target", ["jobs", "jobset", "trainjob", "tfjob", "katib"])
def test_what_every_pod_needs_on_a_real_cluster(target):
    group = ["torchrun", "--standalone", "--nproc-per-node", "2", "a.py"]
    made = objects(target, "--gpus=2", "--cpus=6", "--name=a", "--", *group)
    timeout = yaml.safe_load(made["ConfigMap", "a"]["data"]["job.yaml"])["network"]
    pods = {
        pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod
        for pod in pods_in(list(made.values()))
    }
    assert pods.keys() == {"ps", "worker"}
    for role, pod in pods.items():
        (container,) = pod["spec"]["containers"]
        assert pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
        assert {"name": "USER", "value": "easgd"} in container["env"]
        waits = [each["tolerationSeconds"] for each in pod["spec"]["tolerations"]]
        assert len(waits) == 2 and max(waits) + 600 < int(timeout["timeout_seconds"])
        assert ("limits" in container["resources"]) == (role == "worker")
        assert ("train.threads=3" in " ".join(container["command"])) == (role == "worker")
        assert ("--max-restarts=3" in " ".join(container["command"])) == (role == "worker")
    assert "podFailurePolicy" not in json.dumps(list(made.values()))
    if target == "tfjob":
        assert made["TFJob", "a"]["spec"]["successPolicy"] == "AllWorkers"


def test_a_scalable_tfjob_is_told_what_the_operator_leaves_out():
    made = objects("tfjob", SYNTHETIC, "--scalable", "--name=a", "--ps=1")
    assert made["TFJob", "a"]["spec"]["enableDynamicWorker"]
    assert yaml.safe_load(made["ConfigMap", "a"]["data"]["job.yaml"])["cluster"] == {
        "chief": ["a-chief-0:2222"],
        "ps": ["a-ps-0:2222"],
    }


def test_escapes_that_pyyaml_writes_keep_their_characters(lab):
    script = {"a\xa0b": "c\x85d\xa0\u2005é"}
    (lab.folder / "a.yaml").write_text(yaml.safe_dump({"script": script}))
    made = objects("jobs", lab.folder / "a.yaml", "--", "a.py")
    assert yaml.safe_load(made["ConfigMap", "a"]["data"]["job.yaml"])["script"] == script
    assert "\ufffd" not in manifest("slurm", lab.folder / "a.yaml", "--", "a.py")


@pytest.mark.parametrize(
    ("status", "noted", "code", "is_requeued"),
    [
        ("finished", "", 0, False),
        ("finished", "1", 1, False),  # A program failed in its own code afterwards.
        ("interrupted", "", 143, True),
        ("failed", "", 1, False),
        ("", "200", 200, True),
    ],
)
def test_a_batch_script_sees_past_a_survived_lack_of_memory(lab, status, noted, code, is_requeued):
    (lab.folder / "job.sh").write_text(manifest("slurm", SYNTHETIC, f"--run-dir={lab.run_dir}"))
    srun = f"""() {{ cd {lab.run_dir}; sleep 0.02; touch metrics.jsonl; touch .failures/{noted}
        echo '{{"status": "{status}"}}' >summary.json; return 1; }}"""
    env = {"BASH_FUNC_srun%%": srun, "BASH_FUNC_scontrol%%": '() { echo "$@"; }'}
    env |= {"SLURM_JOB_ID": "7", "SLURM_CPUS_PER_TASK": "2"}
    done = subprocess.run(
        ["bash", lab.folder / "job.sh"], env=env, capture_output=True, check=False
    )
    assert (done.returncode, done.stdout) == (code, b"requeue 7\n" * is_requeued)


def test_users_text_stays_text_in_a_pod():
    made = objects(
        "jobs", f"--set=script.note={json.dumps(AWKWARD)}", "--", "a.py", AWKWARD, "1e3", "no"
    )
    assert yaml.safe_load(made["ConfigMap", "a"]["data"]["job.yaml"])["script"]["note"] == AWKWARD
    command = made["Job", "a-worker"]["spec"]["template"]["spec"]["containers"][0]["command"]
    assert (
        command[-3:] == [AWKWARD.replace("$", "$$"), "1e3", "no"] and ("Job", "a-chief") not in made
    )


def test_users_text_stays_text_in_a_batch_script(lab):
    run_dir = lab.folder / AWKWARD
    script = manifest("slurm", f"--run-dir={run_dir}", "--memory=1Gi", "--", "train", AWKWARD)
    assert "#SBATCH --mem-per-cpu=512M\n" in script and "\r" not in script
    (lab.folder / "job.sh").write_text(script)
    subprocess.run(["shellcheck", "--exclude=SC2016", lab.folder / "job.sh"], check=True)
    env = {
        "BASH_FUNC_srun%%": '() { printf "%s\\0" "$@"; }',
        "SLURM_JOB_ID": "1",
        "SLURM_CPUS_PER_TASK": "2",
    }
    words = subprocess.check_output(["bash", lab.folder / "job.sh"], env=env).decode().split("\0")
    assert words[-4:-1] == ["--", "train", AWKWARD] and f"--run-dir={run_dir}" in words
    assert (run_dir / "job.secret").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--for=helm"], "tfjob, jobs, slurm"),
        (["--name=My Job"], "--name"),
        (["--image=x\ny: z"], "--image"),
        (["--namespace=a;b"], "--namespace"),
        (["--run-dir=/elsewhere"], "nothing would be kept"),
        (["--set=optimizer.learning_rat=1"], "learning_rate"),
        (["--set=train.device=/gpu:1", "--gpus=1"], "--gpus 2"),
        (["--for=slurm", "--time=1\n#SBATCH"], "--time"),
        (["--scalable", "--set=elastic.moving_rate=paper"], "--scalable leaves open"),
        (["--scalable", "--set=data.split=by_worker", "--set=data.train=a*.csv"], "{worker}"),
        (["--for=katib", "--vary=optimizer.learning_rate=0.1,-1"], "learning_rate"),
        (["--for=katib", "--vary=train.seed=1", "--vary=train.seed=2"], "twice"),
        (["--for=katib", "--vary=train.seed=1,1"], "twice"),
        (["--for=katib", "--run-dir=a;b"], "unquoted"),
        (["--for=katib", "--vary=elastic.communication_period=0,1"], "communication_period"),
    ],
)
def test_a_bad_manifest_is_refused(lab, arguments, words):
    assert words in lab.easgd("manifest", SYNTHETIC, "--for=jobs", *arguments, code=2)


def test_katib_is_not_given_a_job_that_has_no_loss(lab):
    config = ROOT / "configs/census_wide_deep.yaml"
    output = lab.easgd("manifest", config, "--for=katib", "--set=data.eval=null", code=2)
    assert "set data.eval" in output
    flags = ["--for=katib", "--vary=optimizer.learning_rate=1,2", "--", "a.py"]
    assert "under `script`" in lab.easgd("manifest", *flags, code=2)


def test_data_that_is_only_on_the_cluster_is_a_warning(lab):
    output = lab.easgd(
        "manifest", ROOT / "configs/cifar10_cnn.yaml", "--for=jobs", "--set=model.input=null"
    )
    assert "cannot be checked" in output and "kind: Job" in output
