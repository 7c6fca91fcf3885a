import json

import pytest
from conftest import ROOT, SYNTHETIC

MLP = ROOT / "configs/fashion_mlp.yaml"


def plan(lab, *arguments, env=None):
    return json.loads(lab.start("easgd", "plan", *arguments, "--json", env=env).finish())


def test_ten_servers_share_a_model_that_is_mostly_one_tensor(lab):
    result = plan(lab, MLP, "--ps=10", "--workers=100", "--set=elastic.moving_rate=paper")
    sizes = [shard["bytes"] for shard in result["shards"]]
    assert sum(sizes) == 4 * 235146 and max(sizes) <= 1.02 * sum(sizes) / 10
    assert result["moving_rate"] == 0.9 / 100
    assert result["task"] == {"job": "worker", "index": 0, "is_chief": True}
    assert len(result["cluster"]["worker"]) == 100
    first = result["variables"][0]
    assert (first["name"], first["shape"]) == ("fc1.weight", [256, 784])
    assert first["center_devices"] == [f"/job:ps/task:{i}/device:CPU:0" for i in range(9)]


def test_flags_come_before_tf_config_and_that_before_the_config(lab):
    assert plan(lab, SYNTHETIC)["cluster"]["ps"] == ["127.0.0.1:2222", "127.0.0.1:2223"]
    cluster = {"chief": ["c:1"], "ps": ["p:1"], "worker": ["w:1", "w:2"]}
    env = {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": 1}})}
    result = plan(lab, SYNTHETIC, env=env)
    assert result["cluster"] == cluster
    assert result["task"] == {"job": "worker", "index": 1, "is_chief": False}
    assert result["variables"][0]["local_device"].startswith("/job:worker/task:1/device:")
    flags = ["--cluster_spec=ps|q:1,master|m:1", "--job_name=master"]
    assert plan(lab, SYNTHETIC, *flags, env=env)["task"]["is_chief"]


def test_a_plan_needs_no_data_when_the_input_is_declared(lab):
    away = ["--set=data.train=away-images-idx3", "--set=placement.strategy=round_robin"]
    output = lab.start("easgd", "plan", MLP, "--ps=2", *away).finish()
    (line,) = [line for line in output.splitlines() if "fc1.bias [256]" in line]
    assert line.endswith("center on /job:ps/task:1/device:CPU:0 (1.0 KiB)")


@pytest.mark.parametrize("flags", [[], ["--algorithm=async_diloco", "--wire=int2"]])
def test_the_exchange_benchmark_runs_and_ends_its_server(lab, flags):
    bench = lab.start("easgd", "bench", "exchange", "--mib=2", "--repeats=2", "--json", *flags)
    result = json.loads(bench.finish())
    assert result["median_ms"] > 0 and result["server_peak_mib"] > 2
    assert not bench.session()
