"""Going on from yesterday's run, in a new run directory or in the same one."""

import json
import shutil

import numpy as np
import pytest
import yaml
from conftest import ROOT, tensors
from samples import dense
from stored_tables import rows_of

STILL = "--set=optimizer.learning_rate=1e-30"
EPOCH = {"epochs": 1, "batch_size": 16, "threads": 1, "deterministic": True}


def write_day(path, seed, columns=("a", "b", "user", "item", "y"), shift=0, users=range(40)):
    random = np.random.default_rng(seed)
    a, b = random.normal(shift, 1, 320), random.normal(100, 20, 320)
    table = {"a": a, "b": b, "user": random.choice(users, 320), "item": random.choice(9, 320)}
    table |= {"y": np.where(a > shift, "yes", "no"), "new": b}
    rows = zip(*(table[name.lower()] for name in columns), strict=True)
    path.write_text("\n".join(",".join(map(str, row)) for row in [columns, *rows]))


def sections(ids=("user", "item"), joined=("numeric", "ids"), **table):
    ids = {"name": "ids", "type": "embedding", "inputs": ids, "dim": 2} | table
    return {
        "model": {"layers": [ids, {"type": "concat", "inputs": joined}, dense(2, name="out")]},
        "data": {
            "train": "day.csv",
            "label": "y",
            "numeric": ["a", "b"],
            "categorical": ["user", "item"],
        },
        "train": EPOCH,
    }


def resolved(lab, name):
    return yaml.safe_load((lab.folder / f"{name}.run/config.yaml").read_text())


def odds(lab, model):
    return [float(row["yes"]) for row in lab.predictions(model, "first.csv")]


@pytest.fixture
def yesterday(lab):
    write_day(lab.folder / "day.csv", 1)
    shutil.copy(lab.folder / "day.csv", lab.folder / "first.csv")
    return lab.model("one", "--set=data.log=[b]", **sections())


@pytest.mark.parametrize("start", ["one.run", "one.run/model.safetensors"])
def test_columns_are_matched_by_name_and_read_as_before(lab, yesterday, start):
    write_day(lab.folder / "day.csv", 2, ("new", "ITEM", "B", "y", "user", "a"), shift=5)
    reordered = {"numeric": ["b", "a"], "categorical": ["item", "user"]}
    for name, data in {
        "listed": reordered,
        "found": {"numeric": None, "categorical": None},
    }.items():
        job = sections()
        job["data"] |= data
        model = lab.model(name, STILL, f"--set=train.init_from={start}", **job)
        assert ('did not read "new"' in lab.started[-1].output) == (name == "found")
        assert resolved(lab, name)["data"]["normalize"] == resolved(lab, "one")["data"]["normalize"]
        assert odds(lab, model) == pytest.approx(odds(lab, yesterday))


def test_what_would_scramble_the_weights_is_refused(lab, yesterday):
    for job, more, words in [
        (sections(ids=("item", "user")), [], "ids reads column item where it read column user"),
        (sections(joined=("ids", "numeric")), [], "out reads ids where it read column a"),
        (sections(), ["--set=data.class_names=[yes,no]"], '"yes" is class 0 here, but was 1'),
    ]:
        for start in (["--set=train.init_from=one.run"], ["--run-dir=one.run", "--resume"]):
            assert words in lab.train(
                "--workers=1", *start, *more, config=lab.config(**job)
            ).finish(2)


@pytest.mark.parametrize("algorithm", ["downpour", "diloco"])
def test_a_new_run_takes_up_exactly_where_the_old_one_would(lab, algorithm):
    """With one batch for all the data, the order of the samples is nothing."""
    write_day(lab.folder / "day.csv", 1)
    job = sections() | {
        "optimizer": {"name": "adam", "learning_rate": 0.01, "lazy": True},
        "elastic": {"algorithm": algorithm, "communication_period": 2},
        "train": EPOCH | {"batch_size": 320, "epochs": 6},
    }
    lab.model("one", **job)
    second = lab.model("two", "--set=train.init_from=one.run", **job)
    assert "warning: train" not in lab.started[-1].output
    afresh = lab.model("file", "--set=train.init_from=one.run/model.safetensors", **job)
    resumed = lab.model("one", "--set=train.epochs=12", **job)
    for name, value in tensors(resumed).items():
        assert tensors(second)[name] == pytest.approx(value, abs=1e-5)
        assert tensors(afresh)[name] != pytest.approx(value, abs=1e-5)


def test_ids_go_on_ageing_from_run_to_run(lab):
    job = sections(ids=("user",), expire_after_steps=50)
    job["data"]["categorical"] = ["user"]
    start = []
    for day in range(4):  # Each has 20 steps.
        write_day(lab.folder / "day.csv", day, users=[day])
        model = lab.model(f"day{day}", *start, **job)
        start = [f"--set=train.init_from=day{day}.run"]
    assert sorted(rows_of(model, "ids")) == [1, 2, 3]


@pytest.mark.parametrize("budget", [{"epochs": 1}, {"epochs": None, "steps": 20}])
def test_resuming_on_new_files_trains_on_them(lab, budget):
    def write(seed, shift):  # The name and the size stay the same.
        write_day(lab.folder / "day.csv", seed, shift=shift)
        text = (lab.folder / "day.csv").read_text()
        (lab.folder / "day.csv").write_text(text.ljust(20000, "\n"))

    write(1, 0)
    config = lab.config(**sections() | {"train": EPOCH | budget})
    lab.train("--workers=1", config=config).finish()
    means = yaml.safe_load((lab.run_dir / "config.yaml").read_text())["data"]["normalize"]
    for day in (2, 3):
        write(day, 5)
        assert "Pass --resume" in lab.train("--workers=1", config=config).finish(2)
        assert (
            "already finished" not in lab.train("--workers=1", "--resume", config=config).finish()
        )
        assert lab.summary()["steps"] == 20 * day
        assert lab.summary()["coverage"] == {"missed": 0, "repeated": 0}
        assert (
            yaml.safe_load((lab.run_dir / "config.yaml").read_text())["data"]["normalize"] == means
        )
        assert "already finished" in lab.train("--workers=1", "--resume", config=config).finish()
    shutil.move(lab.folder / "day.csv", lab.folder / "moved.csv")
    moved = lab.train("--workers=1", "--resume", "--set=data.train=moved.csv", config=config)
    assert "already finished" in moved.finish()


def test_a_run_from_before_category_formats_keeps_its_own(lab):
    shutil.copytree(ROOT / "test/fixtures/run_format_5", lab.folder / "old")
    (lab.folder / "ids.csv").write_text("id,y\n1000,1\n0,0\n")
    (lab.folder / "asked.csv").write_text("id\n1000\n01000\n5\n")
    data = ["--set=data.train=ids.csv", "--set=data.eval=ids.csv", "--workers=1"]
    lab.train(*data, "--set=train.init_from=old", STILL, config="old/config.yaml").finish()
    lab.easgd("train", "old/config.yaml", *data, "--run-dir=new")
    more = ["--run-dir=resumed", "--resume", "--set=train.steps=1000"]
    shutil.copytree(lab.folder / "old", lab.folder / "resumed")
    lab.easgd("train", "old/config.yaml", *data, *more)
    for model in ("old", "run", "resumed", "new"):
        plain, padded, unknown = (row["1"] for row in lab.predictions(model, "asked.csv"))
        assert plain != unknown and padded == (unknown if model == "new" else plain)


def test_the_stored_run_of_format_6(lab):
    shutil.copytree(ROOT / "test/fixtures/run_format_6", lab.run_dir)
    manifest = json.loads(lab.checkpoints()[-1].read_text())
    assert (manifest["row_step_offset"], manifest["data"]["earlier_steps"]) == (5, 5)
    values = [float(row["value"]) for row in lab.predictions("run", "run/rows.csv")]
    assert values == pytest.approx(
        json.loads((lab.run_dir / "predictions.json").read_text()), rel=1e-5
    )
    here = ["--workers=1", "--resume", "--set=data.train=run/rows.csv"]
    assert "already finished" in lab.train(*here, config="run/config.yaml").finish()
    lab.train(*here, "--set=train.steps=8", config="run/config.yaml").finish()
    assert lab.summary()["steps"] == 13
