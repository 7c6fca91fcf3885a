"""The manifests, against a real API server and its real Job and EndpointSlice controllers."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
import yaml
from api_server import api_server
from jobset_controller import start_jobset, start_trainjob
from pod_runner import PodRunner
from tfjob_operator import Operator
from tools import BIN, ROOT, SYNTHETIC, require, run, steps_done, summary, wait_for

DEFINITIONS = [
    "kubeflow/training-operator/v1.9.0/manifests/base/crds/kubeflow.org_tfjobs.yaml",
    "kubeflow/trainer/v2.2.1/manifests/base/crds/trainer.kubeflow.org_trainjobs.yaml",
    "kubeflow/trainer/v2.2.1/manifests/base/crds/trainer.kubeflow.org_trainingruntimes.yaml",
    "kubeflow/katib/v0.19.0/manifests/v1beta1/components/crd/experiment.yaml",
    "kubernetes-sigs/jobset/v0.12.0/config/components/crd/bases/jobset.x-k8s.io_jobsets.yaml",
]
CONTROLLERS = {"tfjob": Operator, "jobset": start_jobset, "trainjob": start_trainjob}
# It would end a quoted string or start a command, if anything took it for more than text.
AWKWARD = 'my run\'s $(HOME) $$; "é"'
FASHION = [ROOT / "configs/fashion_mlp.yaml", "--name=job", "--ps=2", "--workers=3", "--cpus=1"]
FASHION += [f"--run-dir={AWKWARD}", "--set=train.epochs=40", "--set=network.lease_seconds=3"]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    require("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "bwrap")
    with api_server(tmp_path_factory.mktemp("api")) as started:
        yield started


@pytest.fixture(scope="module")
def kubeflow(api):
    """`CRDS` may name a folder with copies of the definitions, where they cannot be reached."""
    for path in DEFINITIONS:
        url = f"https://raw.githubusercontent.com/{path}"
        if folder := os.environ.get("CRDS"):
            text = Path(folder, Path(path).name).read_text()
        else:
            try:
                with urllib.request.urlopen(url, timeout=30) as reply:
                    text = reply.read().decode()
            except OSError as failure:
                pytest.skip(f"set CRDS to a folder with a copy of {url} and the rest: {failure}")
        api.kubectl("create", "-f-", input=text)
    api.kubectl("wait", "--for=condition=Established", "crd", "--all")


@pytest.fixture
def runner(api, tmp_path, prefix):
    namespace = re.sub(r"[^a-z0-9]", "", tmp_path.name)
    policy = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    api.call("/api/v1/namespaces", {"metadata": {"name": namespace, "labels": policy}})
    wait_for(lambda: api.call(f"/api/v1/namespaces/{namespace}/serviceaccounts")["items"])
    made = PodRunner(api, namespace, tmp_path, prefix)
    yield made
    made.close()


def manifest(runner, target, *arguments):
    """Also does what its first lines say to."""
    text = run(
        BIN / "easgd", "manifest", f"--for={target}", f"--namespace={runner.namespace}", *arguments
    )
    env = runner.api.env | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for line in re.findall(r"^#   (.*)", text, re.MULTILINE):
        run("sh", "-c", line, env=env)
    return text


def ticking(driver, condition):
    return wait_for(lambda: driver.tick() or condition())


def finishes_despite_trouble(driver, runner, late_name="job-ps-1"):
    run_dir = runner.claim("job") / AWKWARD
    runner.hidden = late_name

    def has_complained():
        return any(late_name in pod.log.read_text() for pod in runner.of_role("chief"))

    ticking(driver, has_complained)
    runner.hidden = ""
    ticking(driver, lambda: steps_done(run_dir) > 500)
    server, worker = runner.of_role("ps")[0], runner.of_role("worker")[1]
    server.send(signal.SIGKILL)
    worker.send(signal.SIGTERM)
    ticking(
        driver,
        lambda: (
            len(runner.of_role("ps")) == 3
            and all(pod.code is not None for pod in runner.pods.values())
            and len(runner.of_role("worker")) == 4
        ),
    )
    assert (server.code, worker.code) == (137, 143)
    assert {pod.code for pod in runner.pods.values() if pod not in (server, worker)} == {0}
    assert runner.of_role("ps")[-1].address != server.address
    result = summary(run_dir)
    assert result["status"] == "finished" and result["eval"]["accuracy"] > 0.87


def test_indexed_jobs_finish_and_their_model_is_served(api, runner):
    api.apply(runner.namespace, manifest(runner, "jobs", *FASHION, "--evaluator"))
    finishes_despite_trouble(runner, runner)
    api.kubectl("wait", "-n", runner.namespace, "--for=condition=Complete", "jobs", "--all")

    api.apply(runner.namespace, manifest(runner, "serve", *FASHION))
    (pod,) = ticking(runner, lambda: runner.of_role("serve"))
    (container,) = pod.spec["spec"]["containers"]
    port, path = (
        container["ports"][0]["containerPort"],
        container["readinessProbe"]["httpGet"]["path"],
    )
    ask = f"import urllib.request as r; r.urlopen('http://{pod.address}:{port}{path}')"
    probe = ["ip", "netns", "exec", runner.hub, sys.executable, "-c", ask]
    wait_for(
        lambda: (
            subprocess.run(
                probe, env={"PATH": "/usr/bin:/usr/sbin"}, capture_output=True
            ).returncode
            == 0
        ),
        30,
    )


@pytest.mark.parametrize(("target", "late"), [("tfjob", "job-ps-1"), ("trainjob", "job-ps-0-1")])
def test_an_operators_job_finishes(api, runner, kubeflow, target, late):
    api.apply(runner.namespace, manifest(runner, target, *FASHION))
    finishes_despite_trouble(CONTROLLERS[target](runner, "job"), runner, late)


def test_a_jobset_outlives_a_lost_node_and_is_scaled_both_ways(api, runner, kubeflow):
    flags = ["--scalable", "--workers=1", "--set=train.epochs=60"]
    api.apply(runner.namespace, manifest(runner, "jobset", *FASHION, *flags))
    start_jobset(runner, "job")
    run_dir = runner.claim("job") / AWKWARD

    def go_on(steps):
        goal = steps_done(run_dir) + steps
        ticking(runner, lambda: steps_done(run_dir) > goal)

    def scale(count):
        patch = json.dumps({"spec": {"parallelism": count, "completions": count}})
        api.kubectl("patch", "-n", runner.namespace, "job/job-worker-0", "-p", patch)

    go_on(500)
    lost = runner.of_role("ps")[1]
    runner.lose(lost)
    scale(3)
    ticking(runner, lambda: len(runner.of_role("worker")) == len(runner.of_role("ps")) == 3)
    go_on(3000)
    scale(2)
    ticking(runner, lambda: all(pod.code is not None for pod in runner.pods.values()))
    assert sorted(pod.code for pod in runner.pods.values() if pod is not lost) == [0] * 5 + [143]
    result = summary(run_dir)
    assert result["status"] == "finished" and result["coverage"]["missed"] == 0
    assert len(result["workers"]) == 3 and all(each["steps"] > 0 for each in result["workers"])


def test_missing_data_fails_indexed_jobs_without_retries(api, runner):
    config = [ROOT / "configs/census_wide_deep.yaml", "--name=job", "--set=data.train=adult.csv"]
    api.apply(runner.namespace, manifest(runner, "jobs", *config))
    jobs = f"/apis/batch/v1/namespaces/{runner.namespace}/jobs"
    ticking(runner, lambda: api.call(f"{jobs}/job-chief")["status"].get("failedIndexes") == "0")
    (chief,) = runner.of_role("chief")
    assert chief.code == 2 and "/data/adult.csv" in chief.log.read_text()


@pytest.mark.parametrize("target", ["jobs", "tfjob", "jobset", "trainjob"])
def test_the_largest_form_is_valid(api, runner, kubeflow, target):
    flags = "--ps=10 --workers=100 --gpus=1 --memory=8Gi --evaluator --tensorboard --image=a.b/c:1"
    text = manifest(runner, target, SYNTHETIC, *flags.split(), "--name=" + "n" * 32)
    api.apply(runner.namespace, text, "--dry-run=server")
    with pytest.raises(AssertionError, match="unknown field"):
        api.apply(runner.namespace, text.replace("workingDir", "workDir"), "--dry-run=server")


def start_trial(runner, kind, *flags):
    """Gives what to tick, and the Experiment."""
    text = manifest(runner, "katib", SYNTHETIC, "--name=job", f"--trial={kind}", *flags)
    runner.api.apply(runner.namespace, text)
    spec = list(yaml.safe_load_all(text))[-1]["spec"]
    values = {each["name"]: each["feasibleSpace"]["list"][1] for each in spec["parameters"]}
    values["${trialSpec.Name}"] = "trial"
    text = json.dumps(spec["trialTemplate"]["trialSpec"] | {"metadata": {"name": "trial"}})
    for each in spec["trialTemplate"]["trialParameters"]:
        text = text.replace(f"${{trialParameters.{each['name']}}}", values[each["reference"]])
    runner.api.apply(runner.namespace, text)
    # Katib's webhook adds such words to the command of a shell.
    runner.shell_suffix = " 2>&1 && echo completed"
    return CONTROLLERS[kind](runner, "trial"), spec


@pytest.mark.parametrize("kind", CONTROLLERS)
def test_a_katib_trial_reports_its_scores(runner, kubeflow, kind):
    driver, spec = start_trial(runner, kind)
    ticking(driver, lambda: {pod.code for pod in runner.pods.values()} == {0})
    (chief,) = runner.of_role("chief")
    primary = spec["trialTemplate"].get("primaryPodLabels", {})
    assert primary.items() <= chief.spec["metadata"]["labels"].items()
    log = chief.log.read_text()
    scores = dict(re.findall(r"(\w+)=([\d.e+-]+)", re.findall(r"\dZ (loss=.*)", log)[-1]))
    result = summary(runner.claim("job") / "runs/job/trial")
    assert {each["name"] for each in spec["objective"]["metricStrategies"]} <= scores.keys()
    assert float(scores["loss"]) == pytest.approx(result["eval"]["loss"], rel=1e-4)
    assert round(result["steps"] / result["exchanges"]) == 4 and log.endswith("completed\n")


def test_a_katib_trial_that_is_stopped_saves(runner, kubeflow):
    driver, _ = start_trial(runner, "jobset", "--set=train.epochs=1e6", "--set=train.steps=null")
    run_dir = runner.claim("job") / "runs/job/trial"
    ticking(driver, lambda: steps_done(run_dir) > 0)
    pods = list(runner.pods.values())
    for pod in pods:
        pod.send(signal.SIGTERM)
    ticking(driver, lambda: all(pod.code is not None for pod in pods))
    assert summary(run_dir)["status"] == "interrupted" and (run_dir / "model.safetensors").exists()
