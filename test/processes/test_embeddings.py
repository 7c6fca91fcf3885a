"""Tables that are exchanged by rows, between real processes."""

import numpy as np
import pytest
from cluster import UNJUDGED, Cluster, stop_all
from conftest import ENDLESS, tensors, wait_for
from samples import dense

ROWS = 20000


def table_job(lab, **data):
    table = {"name": "table", "type": "embedding", "buckets": ROWS, "dim": 4, "init_stddev": 0}
    return lab.config(
        model={"loss": "binary_cross_entropy", "layers": [table, dense(1)]},
        data=data,
        train={"steps": 400, "batch_size": 8, "threads": 1},
    )


def save_ids(path, ids):
    np.savez(path, x=ids[:, None], y=ids // 100 % 2)


def test_only_touched_rows_travel(lab):
    save_ids(lab.folder / "ids.npz", np.arange(0, ROWS, 500))
    config = table_job(lab, train="ids.npz", eval="ids.npz")
    lab.train("--ps=3", config=config).finish()
    summary = lab.summary()
    assert summary["eval"]["accuracy"] > 0.9
    assert summary["exchange_bytes"] <= summary["exchanges"] * (40 * (2 * 16 + 4) + 2 * 20)
    assert (
        np.count_nonzero(tensors(lab.run_dir / "model.safetensors")["table.weight"].any(axis=1))
        == 40
    )


@pytest.mark.parametrize(
    ("change", "why"),
    [("optimizer={name: adam}", "optimizer.lazy"), ("elastic.algorithm=local_sgd", "synchronous")],
)
def test_a_dense_exchange_of_tables_is_explained(lab, change, why):
    save_ids(lab.folder / "ids.npz", np.arange(0, ROWS, 500))
    config = table_job(lab, train="ids.npz")
    assert why in lab.train(f"--set={change}", "--set=train.steps=20", config=config).finish()
    assert lab.summary()["exchange_bytes"] > lab.summary()["exchanges"] * ROWS * 2 * 16


def test_rows_that_one_worker_exchanged_once_outlive_their_server(lab):
    """Each worker's file starts with rows that never come again."""
    rare = [np.arange(100, ROWS, 400), np.arange(200, ROWS, 400)]
    for worker, ids in enumerate(rare):
        lines = [f"{id_},{id_ % 400 // 200}\n" for id_ in ids]
        (lab.folder / f"part-{worker}.csv").write_text(
            "id,y\n" + "".join(lines) + "1,0\n2,1\n" * 2_000_000
        )
    config = table_job(
        lab,
        train="part-{worker}.csv",
        categorical=["id"],
        label="y",
        class_names=[0, 1],
        stream=True,
        shuffle_buffer=1,
    )
    cluster = Cluster(lab, ENDLESS, "--set=model.layers.table.input=id", config=config)
    tasks = cluster.start_all()
    for rank in range(2):
        cluster.wait_for_steps(rank)
    tasks[1].popen.kill()
    tasks[1].popen.wait()
    tasks[1] = cluster.start("ps-1")
    wait_for(lambda: "of the center, from" in tasks[1].output)
    stop_all(tasks)
    # A mean of the two replicas would have left the lost shard's rows at half their size.
    sizes = np.abs(tensors(lab.run_dir / "model.safetensors")["table.weight"]).sum(axis=1)
    for ids in rare:
        assert sizes[ids[ids >= ROWS // 2]].min() > 0.75 * sizes[ids[ids < ROWS // 2]].mean() > 0


def test_rows_learnt_while_a_server_is_down_reach_it_after_the_last_step(lab):
    """The second server's rows come only at the end of the files, long after it was killed."""
    late = np.arange(ROWS // 2, ROWS, 400)
    ending = "".join(f"{id_},{id_ // 400 % 2}\n" for id_ in late)
    (lab.folder / "ids.csv").write_text("id,y\n" + "1,0\n2,1\n" * 300_000 + ending * 20_000)
    (lab.folder / "eval.csv").write_text("id,y\n" + ending)
    data = {"categorical": ["id"], "label": "y", "stream": True, "shuffle_buffer": 1}
    config = table_job(lab, train="ids.csv", eval="eval.csv", **data)
    changes = ["--set=model.layers.table.input=id", "--set=train.steps=90000"]
    cluster = Cluster(lab, *changes, UNJUDGED, config=config)
    tasks = cluster.start_all()
    cluster.wait_until_both_step()
    tasks[1].popen.kill()
    tasks[1].popen.wait()
    wait_for(lambda: sum(row["steps"] for row in lab.status()["workers"]) == 90000)
    tasks[1] = cluster.start("ps-1")
    for task in tasks:
        task.finish()
    assert lab.summary()["eval"]["accuracy"] == 1
