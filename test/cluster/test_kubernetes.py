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
from pod_runner import PodRunner
from tfjob_operator import Operator
from tools import BIN, ROOT, SYNTHETIC, require, run, steps_done, summary, wait_for

TFJOB_DEFINITION = (
    "https://raw.githubusercontent.com/kubeflow/training-operator/v1.9.0/"
    "manifests/base/crds/kubeflow.org_tfjobs.yaml"
)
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
    """`TFJOB_CRD` may name a copy of the definition, for a machine that cannot reach it."""
    if path := os.environ.get("TFJOB_CRD"):
        text = Path(path).read_text()
    else:
        try:
            with urllib.request.urlopen(TFJOB_DEFINITION, timeout=30) as reply:
                text = reply.read().decode()
        except OSError as failure:
            pytest.skip(f"set TFJOB_CRD to a copy of {TFJOB_DEFINITION}: {failure}")
    api.kubectl("create", "-f-", input=text)
    wait_for(lambda: "tfjobs" in api.kubectl("api-resources", "--api-group=kubeflow.org"))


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


def finishes_despite_trouble(driver, runner):
    run_dir = runner.claim("job") / AWKWARD
    runner.hidden = "ps-1"

    def has_complained():
        return any("job-ps-1" in pod.log.read_text() for pod in runner.of_role("chief"))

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


def test_a_tfjob_finishes(api, runner, kubeflow):
    api.apply(runner.namespace, manifest(runner, "tfjob", *FASHION))
    finishes_despite_trouble(Operator(runner, "job"), runner)


def test_missing_data_fails_indexed_jobs_without_retries(api, runner):
    config = [ROOT / "configs/census_wide_deep.yaml", "--name=job", "--set=data.train=adult.csv"]
    api.apply(runner.namespace, manifest(runner, "jobs", *config))
    jobs = f"/apis/batch/v1/namespaces/{runner.namespace}/jobs"
    ticking(runner, lambda: api.call(f"{jobs}/job-chief")["status"].get("failedIndexes") == "0")
    (chief,) = runner.of_role("chief")
    assert chief.code == 2 and "/data/adult.csv" in chief.log.read_text()


@pytest.mark.parametrize("target", ["jobs", "tfjob"])
def test_the_largest_form_is_valid(api, runner, kubeflow, target):
    flags = "--ps=10 --workers=100 --gpus=1 --memory=8Gi --evaluator --tensorboard --image=a.b/c:1"
    text = manifest(runner, target, SYNTHETIC, *flags.split(), "--name=" + "n" * 32)
    api.apply(runner.namespace, text, "--dry-run=server")
    with pytest.raises(AssertionError, match="unknown field"):
        api.apply(runner.namespace, text.replace("workingDir", "workDir"), "--dry-run=server")


def test_a_katib_trial_reports_its_scores(api, runner, kubeflow):
    *others, experiment = yaml.safe_load_all(manifest(runner, "katib", SYNTHETIC, "--name=job"))
    spec = experiment["spec"]
    values = {each["name"]: each["feasibleSpace"]["list"][1] for each in spec["parameters"]}
    values["${trialSpec.Name}"] = "trial"
    text = json.dumps(spec["trialTemplate"]["trialSpec"] | {"metadata": {"name": "trial"}})
    for each in spec["trialTemplate"]["trialParameters"]:
        text = text.replace(f"${{trialParameters.{each['name']}}}", values[each["reference"]])
    trial = json.loads(text)
    chief = trial["spec"]["tfReplicaSpecs"]["Chief"]["template"]["spec"]["containers"][0]
    chief["command"] = ["sh", "-c", " ".join(chief["command"])]  # As Katib's webhook does.
    api.apply(runner.namespace, yaml.safe_dump_all([*others, trial]))

    ticking(Operator(runner, "trial"), lambda: {pod.code for pod in runner.pods.values()} == {0})
    scores = dict(re.findall(r"(\w+)=([\d.e+-]+)", runner.of_role("chief")[0].log.read_text()))
    result = summary(runner.claim("job") / "runs/job/trial")
    assert {each["name"] for each in spec["objective"]["metricStrategies"]} <= scores.keys()
    assert float(scores["loss"]) == pytest.approx(result["eval"]["loss"], rel=1e-4)
    assert round(result["steps"] / result["exchanges"]) == 4
