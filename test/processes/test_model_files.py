"""eval, export, predict, split and average, and the best model."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from conftest import BIN, ROOT, SYNTHETIC, tensors
from samples import (
    COLOURS,
    IMAGE_MODEL,
    LONGER,
    TABLE,
    TABLE_MODEL,
    image_model,
    images,
    table_model,
    write_folders,
    write_table,
)


def score(lab, model, config, *more):
    return json.loads(lab.easgd("eval", model, config, "--json", *more))


def test_a_tables_model_file_is_enough_to_predict(lab):
    model = shutil.copy(table_model(lab), lab.folder / "alone.safetensors")
    recorded = json.loads((lab.folder / "table.run/summary.json").read_text())["eval"]
    (lab.folder / "train.csv").unlink()
    assert score(lab, model, "table.yaml") == pytest.approx(recorded, rel=1e-5)

    truth = np.array(
        [line.endswith("yes") for line in (lab.folder / "eval.csv").read_text().split()[1:]]
    )
    rows = lab.predictions(model, "eval.csv")
    chances = np.array([float(row["yes"]) for row in rows])
    wins = chances[truth][:, None] - chances[~truth]
    assert recorded["auc"] == pytest.approx(np.mean((wins > 0) + (wins == 0) / 2), abs=1e-4)
    assert recorded["accuracy"] == np.mean([row["label"] == "yes" for row in rows] == truth) > 0.9

    (lab.folder / "new.csv").write_text("KIND;Size\nb;9,5\nb;0,5\nnever seen;\n")
    assert [row["label"] for row in lab.predictions(model, "new.csv")][:2] == ["yes", "no"]
    piped = subprocess.check_output(
        [BIN / "easgd", "predict", model, "-"], input="size,kind\n?,\n\n9,b\n", text=True
    )
    assert [line.split(",")[0] for line in piped.split()] == ["input", "input:2", "input:4"]


def test_images_are_predicted_by_name_and_names_stay_text(lab):
    names = ["=1+1", 'a,"b"', "c"]
    model = image_model(lab, names)
    rows = lab.predictions(model, "photos")
    assert list(rows[0]) == ["input", "label", "'=1+1", 'a,"b"', "c"]
    assert len(rows) == 24
    assert all(f"/{row['label'].lstrip(chr(39))}/" in row["input"] for row in rows)
    np.save(lab.folder / "same.npy", images()[0])
    assert [row["c"] for row in lab.predictions(model, "same.npy")] == [row["c"] for row in rows]


def test_a_model_of_the_first_format_still_runs(lab):
    run = ROOT / "test/fixtures/run_format_1"
    recorded = json.loads((run / "summary.json").read_text())["eval"]
    assert score(lab, run, run / "config.yaml")["loss"] == pytest.approx(recorded["loss"], rel=1e-5)


@pytest.mark.parametrize("name", ["out.weight", "t.weight"])
def test_an_edited_model_that_is_not_finite_is_refused(lab, name):
    content = (ROOT / "test/fixtures/run_format_5/model.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header, data = json.loads(content[8:start]), bytearray(content[start:])
    del header["__metadata__"]["checksum"]
    np.frombuffer(memoryview(data)[slice(*header[name]["data_offsets"])], "<f4")[:] = np.nan
    text = json.dumps(header, separators=(",", ":")).encode().ljust(start - 8)
    (lab.folder / "edited.safetensors").write_bytes(content[:8] + text + data)
    (lab.folder / "ids.csv").write_text("id\n1000\n5\n")
    assert "has values that are not finite" in lab.easgd(
        "predict", "edited.safetensors", "ids.csv", code=2
    )


def test_the_best_model_outlasts_a_worse_one(lab):
    lab.train("--set=train.steps=300").finish()
    good = lab.summary()["eval"]["loss"]
    spoil = "--set=optimizer={name: sgd, learning_rate: 0.05, gradient_multipliers: {'*': -1}}"
    lab.train("--set=train.steps=360", spoil, "--resume").finish()
    assert lab.summary()["eval"]["loss"] > good
    assert "after 300 steps" in lab.easgd("export", "run", "--best", "-o", "best")
    assert score(lab, "best", SYNTHETIC)["loss"] == pytest.approx(good, rel=1e-5)

    assert "after 360 steps" in lab.easgd("export", "run", "-o", "last")
    assert (lab.folder / "last").read_bytes() == (lab.run_dir / "model.safetensors").read_bytes()
    lab.checkpoints()[-1].with_name("center.safetensors").write_bytes(b"damaged")
    assert "after 300 steps" in lab.easgd("export", "run", "-o", "last")
    assert "no checkpoint" in lab.easgd("export", ".", "-o", "none", code=2)


@pytest.mark.parametrize("kind", ["table", "folders", "arrays"])
def test_split_train_apart_and_average(lab, kind):
    write_table(lab.folder / "train.csv")
    write_table(lab.folder / "eval.csv", seed=1)
    x, y = images(48)
    write_folders(lab.folder / "photos", x, y, COLOURS)
    np.savez(lab.folder / "a.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    data = {
        "table": TABLE,
        "folders": {"train": "photos", "eval": "photos"},
        "arrays": {"train": "a.npz"},
    }[kind]
    config = lab.config(
        model=TABLE_MODEL if kind == "table" else IMAGE_MODEL, data=data, train=LONGER
    )
    lab.easgd("split", config, "--parts=2", "-o", "parts")
    assert "is in use" in lab.easgd("split", config, "--parts=2", "-o", "parts", code=2)
    if kind == "table":
        parts = [(lab.folder / f"parts/part-{i}.csv").read_text().split()[1:] for i in range(2)]
        assert len(parts[0]) == len(parts[1])
        whole = (lab.folder / "train.csv").read_text().replace(".0,", ",").split()[1:]
        assert sorted(parts[0] + parts[1]) == sorted(whole)

    for part in "01":
        lab.easgd("train", f"parts/part-{part}.yaml", "--workers=1", f"--run-dir={part}")
    lab.easgd("average", "0", "1/model.safetensors", "-o", "mean")
    first, second = (tensors(lab.folder / part / "model.safetensors") for part in "01")
    for name, mean in tensors(lab.folder / "mean").items():
        np.testing.assert_allclose(mean, (first[name] + second[name]) / 2, atol=1e-6)
    assert score(lab, "mean", config)["accuracy"] > 0.85
    lab.train(config="parts/by_worker.yaml").finish()
    assert lab.summary()["eval"]["accuracy"] > 0.85


def test_models_that_differ_are_not_averaged(lab):
    model = table_model(lab)
    wider = lab.model("wider", "--set=model.layers.hidden.units=9", model=TABLE_MODEL, data=TABLE)
    assert "hidden.weight is [9, 3], not [8, 3]" in lab.easgd(
        "average", model, wider, "-o", "m", code=2
    )
    turned = lab.model("turned", model=TABLE_MODEL, data=TABLE | {"class_names": ["yes", "no"]})
    assert "class_names.0 is yes" in lab.easgd("average", model, turned, "-o", "m", code=2)
    assert "would replace an input" in lab.easgd("average", model, model, "-o", model, code=2)
    assert not (lab.folder / "m").exists()
