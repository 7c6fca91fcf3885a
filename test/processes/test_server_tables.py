"""Tables that live on the servers, between real processes."""

import json
import shutil
import time

import numpy as np
import pytest
from cluster import UNJUDGED, Cluster, stop_all
from conftest import BIN, ENDLESS, ROOT, free_addresses, tensors, wait_for
from samples import dense
from served import Served
from stored_tables import rows_of

IDS = [1000 * each for each in range(200)] + [2**48, 2**63, 2**64 - 1]
ONE_WORKER = {"steps": 30, "batch_size": 16, "threads": 1, "deterministic": True}


def sections(lab, **table):
    """An id alone tells its label."""
    lines = [f"{each},{place % 2}\n" for place, each in enumerate(IDS)]
    (lab.folder / "ids.csv").write_text("id,y\n" + "".join(lines))
    layer = {"name": "t", "type": "embedding", "input": "id", "dim": 4} | table
    return {
        "model": {"loss": "binary_cross_entropy", "layers": [layer, dense(1, name="out")]},
        "data": {"train": "ids.csv", "eval": "ids.csv", "label": "y", "categorical": ["id"]},
        "optimizer": {"name": "adagrad", "learning_rate": 1, "initial_accumulator_value": 1e-3},
        "train": {"steps": 400, "batch_size": 16, "threads": 1},
    }


def job(lab, **table):
    return lab.config(**sections(lab, **table))


def stored_rows(lab):
    return rows_of(lab.run_dir / "model.safetensors", "t")


@pytest.mark.parametrize("period", [1, 2])
def test_ids_are_exact_from_training_to_serving(lab, period):
    config = job(lab)
    lab.train(
        "--ps=3", "--workers=3", f"--set=elastic.table_period={period}", config=config
    ).finish()
    summary = lab.summary()
    assert summary["eval"]["auc"] == 1
    assert sum(each["rows"] for each in summary["shards"]) == len(IDS)
    assert sorted(stored_rows(lab)) == IDS

    lab.easgd("export", "run", "-o", "out.safetensors")
    np.testing.assert_equal(rows_of(lab.folder / "out.safetensors", "t"), stored_rows(lab))
    score = json.loads(lab.easgd("eval", "out.safetensors", config, "--json"))
    assert score["loss"] == pytest.approx(summary["eval"]["loss"], rel=1e-4)

    weights = tensors(lab.run_dir / "model.safetensors")
    rows = [stored_rows(lab)[2**64 - 1], np.zeros(4)]  # The second id is unknown.
    expected = 1 / (1 + np.exp(-(rows @ weights["out.weight"][0] + weights["out.bias"])))
    (lab.folder / "asked.csv").write_text(f"id\n{2**64 - 1}\n5\n")
    assert [float(row["1"]) for row in lab.predictions("run", "asked.csv")] == pytest.approx(
        expected, abs=1e-5
    )
    served = Served(lab, "out.safetensors")
    answers = [served.ask("predict", {"id": each})[1] for each in (2**64 - 1, "5")]
    assert [each["probabilities"][1] for each in answers] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "optimizer",
    [
        {"name": "sgd", "learning_rate": 0.5},
        {"name": "adagrad", "learning_rate": 0.5},
        {"name": "ftrl", "learning_rate": 0.5, "l1_regularization_strength": 1e-4},
        {"name": "adam", "learning_rate": 0.01, "lazy": True},
        {"name": "sgd", "learning_rate": 0.5, "clip_norm": 0.1, "gradient_multipliers": {"t.*": 3}},
        {"name": "sgd", "learning_rate": 0.5, "l2": 0.01, "weight_decay": 0.02},
        {"name": "adagrad", "learning_rate": 0.5, "schedule": {"type": "cosine"}},
    ],
)
def test_rows_move_on_a_server_as_they_do_on_a_worker(lab, optimizer):
    def trained(name, **table):
        given = sections(lab, init_stddev=0, **table)
        (lab.folder / "ids.csv").write_text("id,y\n" + "".join(f"{i},{i % 2}\n" for i in range(16)))
        given |= {"optimizer": optimizer, "train": ONE_WORKER | {"init_from": "first.npz"}}
        return lab.model(name, "--ps=2", **given, elastic={"algorithm": "downpour"})

    np.savez(lab.folder / "first.npz", **{"out.weight": [[1, -1, 0.5, 2]], "out.bias": [0]})
    hashed = tensors(trained("hashed", buckets=16))["t.weight"]
    exact = rows_of(trained("exact"), "t")
    assert np.abs(hashed).min() > 1e-3
    np.testing.assert_allclose([exact[each] for each in range(16)], hashed, rtol=1e-3)


def test_a_plugins_rule_moves_rows_and_a_server_without_it_says_so(lab):
    plugin = str(BIN.parent / "test/libsmoothed.so")
    given = sections(lab) | {"plugins": [plugin]}
    given["optimizer"]["variables"] = {"t.*": {"name": "smoothed", "learning_rate": 1}}
    lab.train("--ps=2", config=lab.config(**given)).finish()
    assert lab.summary()["eval"]["auc"] == 1

    shutil.rmtree(lab.run_dir)
    cluster = Cluster(lab, config="job.yaml")
    cluster.start("ps-0")
    cluster.start("ps-1", "--set=plugins=[]")
    chief = cluster.start("worker-0")
    assert chief.popen.wait(60) != 0 and "smoothed" in chief.output


def test_a_run_resumes_on_any_number_of_servers_as_if_it_had_not_stopped(lab):
    """Every step sees all of the data, so the rows and their state alone decide the next."""
    given = sections(lab) | {"elastic": {"algorithm": "downpour"}}
    given["train"] = ONE_WORKER | {"batch_size": len(IDS), "steps": 12}
    given["optimizer"] = {
        "name": "sgd",
        "learning_rate": 0.1,
        "variables": {"t.*": given["optimizer"]},
    }
    whole = rows_of(lab.model("whole", **given), "t")
    for servers, steps in ((3, 4), (1, 8), (2, 12)):
        model = lab.model("parts", f"--ps={servers}", f"--set=train.steps={steps}", **given)
    parts = rows_of(model, "t")
    np.testing.assert_allclose([parts[i] for i in IDS], [whole[i] for i in IDS], atol=1e-4)


def test_a_stored_run_of_format_5_opens_and_resumes(lab):
    shutil.copytree(ROOT / "test/fixtures/run_format_5", lab.run_dir)
    config, before = job(lab, min_count=2), stored_rows(lab)
    lab.easgd("export", "run", "-o", "out.safetensors")
    np.testing.assert_equal(rows_of(lab.folder / "out.safetensors", "t"), before)
    assert json.loads(lab.easgd("eval", "run", config, "--json"))["auc"] == 1
    lab.train("--ps=3", "--workers=1", "--set=train.steps=401", "--resume", config=config).finish()
    kept = [each for each, row in stored_rows(lab).items() if (row == before[each]).all()]
    assert len(IDS) > len(kept) >= len(IDS) - 16


def test_rare_ids_stay_out_and_old_ones_go(lab):
    given = sections(lab, min_count=2, expire_after_steps=50)
    old, once, recent = [1, 1], [2], [3, 3]
    ids = old + [4] * 100 + once + recent + [4] * 5
    (lab.folder / "ids.csv").write_text("id,y\n" + "".join(f"{i},{i % 2}\n" for i in ids))
    given["data"] |= {"stream": True, "shuffle_buffer": 1}
    given["train"] = ONE_WORKER | {"batch_size": 1, "steps": len(ids)}
    assert sorted(rows_of(lab.model("job", "--ps=2", **given), "t")) == [3, 4]


def once_seen_job(lab):
    """Each worker's file starts with ids that never come again."""
    rare = [range(100, 3000, 2), range(101, 3000, 2)]
    for worker, ids in enumerate(rare):
        lines = "".join(f"{each},{each % 2}\n" for each in ids)
        (lab.folder / f"part-{worker}.csv").write_text("id,y\n" + lines + "1,0\n2,1\n" * 2_000_000)
    given = sections(lab)
    given["data"] |= {"train": "part-{worker}.csv", "stream": True, "shuffle_buffer": 1}
    given["data"] |= {"class_names": [0, 1], "samples": 8_000_000}
    return lab.config(**given), [1, 2, *range(100, 3000)]


def restart(cluster, tasks, *servers):
    for server in servers:
        tasks[server].popen.kill()
        tasks[server].popen.wait()
    for server in servers:
        tasks[server] = cluster.start(f"ps-{server}")


def wait_for_two_checkpoints(lab):
    def newest():
        return max((int(each.parent.name) for each in lab.checkpoints()), default=0)

    first = newest()
    wait_for(lambda: newest() >= first + 2)


def test_rows_outlive_each_server_in_turn_and_nobody_restarts(lab):
    config, ids = once_seen_job(lab)
    cluster = Cluster(lab, ENDLESS, UNJUDGED, "--set=checkpoint.every_seconds=1e6", config=config)
    tasks = cluster.start_all()
    for server in (1, 0):
        # A server takes no push while its copy is a second behind.
        for _ in range(2):
            time.sleep(1.1)
            for rank in range(2):
                cluster.wait_for_steps(rank)
        restart(cluster, tasks, server)
        wait_for(lambda server=server: "rows, from the next server" in tasks[server].output)
    cluster.wait_for_steps(1)
    stop_all(tasks)
    assert sorted(stored_rows(lab)) == ids
    assert [each["reseeds"] for each in lab.summary()["workers"]] == [0, 0]


def test_rows_come_back_from_checkpoints_when_both_copies_die(lab):
    config, ids = once_seen_job(lab)
    cluster = Cluster(lab, ENDLESS, UNJUDGED, "--set=checkpoint.every_seconds=0.3", config=config)
    tasks = cluster.start_all()
    for rank in range(2):
        cluster.wait_for_steps(rank)
    wait_for_two_checkpoints(lab)
    restart(cluster, tasks, 0, 1)
    wait_for_two_checkpoints(lab)
    cluster.wait_for_steps(1)
    wait_for_two_checkpoints(lab)
    stop_all(tasks)
    assert sorted(stored_rows(lab)) == ids

    def sizes(manifest):
        names = json.loads(manifest.read_text())["row_files"]
        return [(manifest.parents[1] / name).stat().st_size for name in names]

    assert any(len(each) > 1 and each[-1] < each[0] for each in map(sizes, lab.checkpoints()))


def test_a_damaged_file_of_rows_is_never_trained_on(lab):
    config = job(lab)
    lab.train(config=config).finish()
    for path in lab.run_dir.glob("checkpoints/rows*"):
        content = bytearray(path.read_bytes())
        content[40] ^= 1
        path.write_bytes(content)
    assert "damaged" in lab.train("--set=train.steps=800", config=config).finish(2)


def test_an_evaluator_scores_the_servers_rows_in_a_job_with_a_secret(lab):
    config = job(lab)
    cluster = {"ps": free_addresses(2), "worker": ["w:1"], "evaluator": ["e:1"]}
    tasks = []
    for name, index in (("ps", 0), ("ps", 1), ("evaluator", 0), ("worker", 0)):
        place = json.dumps({"cluster": cluster, "task": {"type": name, "index": index}})
        program = "easgd-ps" if name == "ps" else "easgd-worker"
        env = {"TF_CONFIG": place, "EASGD_SECRET": "5e" * 32}
        tasks.append(lab.start(program, config, "--run-dir=run", env=env))
    outputs = [task.finish() for task in tasks]
    assert "the center after 400 steps" in outputs[2] and "AUC 1.0000" in outputs[2]


def test_a_server_table_leaves_the_ids_of_a_hashed_one_alone(lab):
    def touched_rows(name, **table):
        given = sections(lab, **table)
        values = [*(each << 48 for each in range(1, 5)), 2**64 - 1, -1, -7, 12, "text"]
        lines = [f"{each},{place % 2}\n" for place, each in enumerate(values)]
        (lab.folder / "ids.csv").write_text("id,y\n" + "".join(lines))
        hashed = {"name": "h", "type": "embedding", "input": "id", "dim": 1, "buckets": 10007}
        joined = {"type": "concat", "inputs": ["t", "h"]}
        given["model"]["layers"][1:1] = [hashed | {"init_stddev": 0}, joined]
        return np.flatnonzero(tensors(lab.model(name, **given))["h.weight"]).tolist()

    alone = touched_rows("alone", buckets=5)
    assert len(alone) == 9 and touched_rows("mixed") == alone


def test_collisions_and_rows_are_counted(lab):
    plan = json.loads(lab.easgd("plan", job(lab), "--json"))
    assert [(each["name"], each["rows"]) for each in plan["server_tables"]] == [("t", len(IDS))]
    # Of two servers, each has half of the rows and a copy of the rest.
    large = json.loads(lab.easgd("plan", job(lab, expected_ids=1e9), "--ps=2", "--json"))
    assert any("network.timeout_seconds" in each for each in large["warnings"])
    large = large["memory"]
    assert 1 < large["server"] / (1e9 * 4 * 4 * 2) < 2
    assert large["worker"] == plan["memory"]["worker"]

    output = lab.train(config=job(lab, buckets=1000)).finish()
    assert "warning" in output and "share their row" in output
    assert lab.summary()["hashed_tables"][0]["collisions"] > 0.98


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("optimizer={name: adam}", "lazy"),
        ("train.deterministic=true", "deterministic"),
        ("elastic.algorithm=independent", "keeps workers apart"),
        ("elastic.table_period=65", "64"),
        ("data={train: ids.csv, label: y, numeric: [id]}", "data.categorical"),
    ],
)
def test_what_server_tables_cannot_do_is_refused(lab, change, words):
    assert words in lab.train("--workers=2", f"--set={change}", config=job(lab)).finish(2)
