import json

from cluster import Cluster, stop_all
from conftest import ENDLESS, SYNTHETIC, wait_for


def test_status_shows_workers_shards_and_progress(lab):
    cluster = Cluster(lab, ENDLESS)
    by_config = ["easgd", "status", SYNTHETIC, *cluster.common[:4]]
    assert "no server answers" in lab.start(*by_config).finish(200)
    tasks = cluster.start_all()
    wait_for(lambda: lab.status().get("samples_per_second"))
    live = json.loads(lab.start(*by_config, "--json").finish())
    assert (live["status"], live["budget_steps"], live["chief_present"]) == ("training", 1e9, True)
    assert live["steps"] == sum(row["steps"] for row in live["workers"]) > 0
    assert [row["state"] for row in live["workers"]] == ["working"] * 2
    assert [row["bytes"] for row in live["shards"]] == [5524, 5524]
    assert all(row["requests"] > 0 for row in live["shards"])

    stop_all([tasks.pop()])
    text = lab.start("easgd", "status", "run").finish()
    assert "/job:worker/task:1/device:CPU:0     left" in text and cluster.addresses[1] in text
    stop_all(tasks)
    assert "was interrupted after" in lab.start("easgd", "status", "run").finish()
    assert "not a run directory" in lab.start("easgd", "status", ".").finish(2)
