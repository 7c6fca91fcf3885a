"""`easgd task` and `easgd manifest`, without a scheduler. `./run test cluster` has real ones."""

import json
import subprocess
import sys

import pytest
import yaml
from conftest import BIN, ROOT, SYNTHETIC, free_addresses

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
        (["--for=katib", "--run-dir=a;b"], "unquoted"),
        (["--for=katib", "--vary=elastic.communication_period=0,1"], "communication_period"),
    ],
)
def test_a_bad_manifest_is_refused(lab, arguments, words):
    assert words in lab.easgd("manifest", SYNTHETIC, "--for=jobs", *arguments, code=2)


def test_data_that_is_only_on_the_cluster_is_a_warning(lab):
    output = lab.easgd(
        "manifest", ROOT / "configs/cifar10_cnn.yaml", "--for=jobs", "--set=model.input=null"
    )
    assert "cannot be checked" in output and "kind: Job" in output
