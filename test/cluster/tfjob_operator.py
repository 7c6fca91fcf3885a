"""Makes a TFJob's pods and services as Kubeflow's training operator 1.9 does."""

import copy
import json


class Operator:
    def __init__(self, runner, name):
        self.runner, self.api, self.name = runner, runner.api, name
        job = self.api.call(f"/apis/kubeflow.org/v1/namespaces/{runner.namespace}/tfjobs/{name}")
        self.replicas = {role.lower(): spec for role, spec in job["spec"]["tfReplicaSpecs"].items()}
        self.cluster = {}
        self.restarted = set()
        for role, spec in self.replicas.items():
            (port,) = spec["template"]["spec"]["containers"][0]["ports"]
            assert (port["name"], spec["restartPolicy"]) == ("tfjob-port", "ExitCode")
            self.cluster[role] = [
                f"{name}-{role}-{index}.{runner.namespace}.svc:{port['containerPort']}"
                for index in range(spec["replicas"])
            ]
        for role, addresses in self.cluster.items():
            for index in range(len(addresses)):
                pod = self._make_pod(role, index)
                spec = {"clusterIP": "None", "selector": {"pod": pod}}
                self.api.call(f"{runner.path}/services", {"metadata": {"name": pod}, "spec": spec})

    def _make_pod(self, role, index):
        name = f"{self.name}-{role}-{index}"
        pod = copy.deepcopy(self.replicas[role]["template"])
        pod["metadata"]["name"] = name
        pod["metadata"]["labels"]["pod"] = name
        pod["spec"]["restartPolicy"] = "Never"
        (container,) = pod["spec"]["containers"]
        assert container["name"] == "tensorflow"
        config = {"cluster": self.cluster, "task": {"type": role, "index": index}}
        container["env"].append(
            {"name": "TF_CONFIG", "value": json.dumps(config | {"environment": "cloud"})}
        )
        self.api.call(f"{self.runner.path}/pods", pod)
        return name

    def tick(self):
        self.runner.tick()
        for uid, pod in self.runner.pods.items():
            if not pod.code or uid in self.restarted:
                continue
            assert pod.code >= 128, pod.log.read_text()
            self.restarted.add(uid)
            name = pod.spec["metadata"]["name"]
            self.api.call(f"{self.runner.path}/pods/{name}?gracePeriodSeconds=0", method="DELETE")
            _, role, index = name.rsplit("-", 2)
            self._make_pod(role, int(index))
