"""Makes a TrainJob's JobSet as Kubeflow Trainer 2.2 does, and a JobSet's Jobs as JobSet 0.12 does.
The real Job controller does the rest."""

import copy
import json


def start_trainjob(runner, name):
    api, path = runner.api, f"/apis/trainer.kubeflow.org/v1alpha1/namespaces/{runner.namespace}"
    job = api.call(f"{path}/trainjobs/{name}")["spec"]
    assert job["runtimeRef"]["kind"] == "TrainingRuntime"
    runtime = api.call(f"{path}/trainingruntimes/{job['runtimeRef']['name']}")["spec"]
    spec = runtime["template"]["spec"]
    jobs = {each["name"]: each["template"] for each in spec["replicatedJobs"]}
    (trainer,) = (each for each in jobs.values() if each.get("metadata", {}).get("labels"))
    assert trainer["metadata"]["labels"] == {
        "trainer.kubeflow.org/trainjob-ancestor-step": "trainer"
    }
    assert trainer["spec"]["template"]["spec"]["containers"][0]["name"] == "node"
    trainer["spec"]["parallelism"] = trainer["spec"]["completions"] = job["trainer"]["numNodes"]
    for patch in job.get("runtimePatches", []):
        for each in patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]:
            added = each["template"]["spec"]["template"]["metadata"]["annotations"]
            jobs[each["name"]]["spec"]["template"]["metadata"]["annotations"] |= added
    made = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "spec": spec}
    api.apply(runner.namespace, json.dumps(made | {"metadata": {"name": name}}))
    return start_jobset(runner, name)


def start_jobset(runner, name):
    """Gives what to tick."""
    api, namespace = runner.api, runner.namespace
    spec = api.call(f"/apis/jobset.x-k8s.io/v1alpha2/namespaces/{namespace}/jobsets/{name}")["spec"]
    assert spec["network"]["enableDNSHostnames"] and "failurePolicy" not in spec
    names = {each["name"] for each in spec["replicatedJobs"]}
    assert set(spec["successPolicy"].get("targetReplicatedJobs", [])) <= names
    label = {"jobset.sigs.k8s.io/jobset-name": name}
    service = {"clusterIP": "None", "selector": label}
    service["publishNotReadyAddresses"] = spec["network"]["publishNotReadyAddresses"]
    api.call(f"{runner.path}/services", {"metadata": {"name": name}, "spec": service})
    for each in spec["replicatedJobs"]:
        assert each["replicas"] == 1
        job = copy.deepcopy(each["template"]["spec"])
        job["template"]["metadata"]["labels"] |= label
        job["template"]["spec"]["subdomain"] = name
        body = {"metadata": {"name": f"{name}-{each['name']}-0"}, "spec": job}
        api.call(f"/apis/batch/v1/namespaces/{namespace}/jobs", body)
    return runner
