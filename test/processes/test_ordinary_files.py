"""Files as pandas, NumPy, Pillow, Spark and TensorFlow write them."""

import bz2
import gzip
import json
import lzma
import struct
import subprocess
import zlib

import numpy as np
import pytest
import yaml
from conftest import BIN, tensors
from PIL import Image, ImageOps
from samples import (
    IMAGE_MODEL,
    TABLE,
    TABLE_MODEL,
    dense,
    images,
    table_model,
    write_folders,
    write_table,
)
from served import Served

LINEAR = {"layers": [dense(2)]}


def weights(lab, name, data, model=TABLE_MODEL):
    made = tensors(lab.model(name, model=model, data=data))
    return {key: value.tobytes() for key, value in made.items()}


def refusal(lab, data, model=TABLE_MODEL):
    return lab.easgd("train", lab.config(model=model, data=data), "--run-dir=run", code=2)


def resolved(lab, name):
    return yaml.safe_load((lab.folder / f"{name}.run/config.yaml").read_text())["data"]


def summary(lab, name):
    return json.loads((lab.folder / f"{name}.run/summary.json").read_text())


def tfrecord(rows):
    """Each row maps names to bytes, or to a list of floats."""

    def field(number, content):
        length, size = b"", len(content)
        while size > 127:
            length, size = length + bytes([size & 127 | 128]), size >> 7
        return bytes([number << 3 | 2]) + length + bytes([size]) + content

    def checked(content):
        crc = 0xFFFFFFFF
        for byte in content:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return content + struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)

    def feature(name, value):
        kind, values = (1, value) if isinstance(value, bytes) else (2, np.float32(value).tobytes())
        return field(1, field(1, name.encode()) + field(2, field(kind, field(1, values))))

    examples = [field(1, b"".join(feature(*each) for each in row.items())) for row in rows]
    return b"".join(checked(struct.pack("<Q", len(each))) + checked(each) for each in examples)


def test_every_form_of_the_same_table(lab):
    write_table(lab.folder / "train.csv", count=100)
    text = (lab.folder / "train.csv").read_text()
    header, *lines = text.splitlines(keepends=True)
    cells = [line.strip().split(",") for line in lines]
    records = tfrecord(
        {"Size": [float(s)], "KIND": k.encode(), "Y": y.encode()} for s, k, y in cells
    )
    files = {
        "parts/part-0.csv": header + "".join(lines[:30]),
        "parts/part-1.csv": "",
        "parts/part-2.csv.gz": gzip.compress(b""),
        "parts/part-3.csv": header,
        "parts/part-4": gzip.compress((header + "".join(lines[30:])).encode()),
        "parts/_SUCCESS": "",
        "parts/_committed_7": "{}",
        "parts/.part-0.csv.crc": "x",
        "colons.dat": text.replace(",", "::"),
        "blanks.txt": "# " + text.replace(",", " \t  ").replace("\n", " \n  "),
        "numpy.csv": "# " + text,
        "hadoop.deflate": zlib.compress(text.encode()),
        "joined.gz": b"".join(gzip.compress(each.encode()) for each in (header, *lines)),
        "told.txt": text.replace(",", "<|>"),
        "money.csv": header + "".join(f'"${s}",{k},{y}\n' for s, k, y in cells),
        "records": records,
        "records-00000-of-00001.gz": gzip.compress(records),
        "zlib.csv": zlib.compress(records),
    }
    for name, content in files.items():
        (lab.folder / name).parent.mkdir(exist_ok=True)
        (lab.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    expected = weights(lab, "plain", {"train": "train.csv", "label": "y"})
    paths = ["parts", "parts/*", *(name for name in files if "/" not in name)]
    for number, path in enumerate(paths):
        data = {"train": path, "label": "y"} | ({"delimiter": "<|>"} if "told" in path else {})
        if path.startswith(("records", "zlib")):
            data |= {"numeric": ["size"], "categorical": ["kind"]}
        assert weights(lab, f"m{number}", data) == expected, path

    for name, content, words in [
        ("a.csv.bz2", bz2.compress(text.encode()), "bzip2"),
        ("b.csv", lzma.compress(text.encode()), "xz"),
        ("c", zlib.compress(records)[:-40], "cut short in its zlib data"),
    ]:
        (lab.folder / name).write_bytes(content)
        assert words in refusal(lab, {"train": name, "label": "y", "numeric": ["size"]}, LINEAR)


def test_a_header_that_starts_as_zlib_does_is_text(lab):
    (lab.folder / "a.csv").write_text("x^2,y\n" + "1,a\n4,b\n" * 200)
    lab.model("a", model=LINEAR, data={"train": "a.csv", "label": "y"})
    assert resolved(lab, "a")["numeric"] == ["x^2"]


def test_libsvm_is_the_dense_array_and_can_stay_sparse(lab):
    random = np.random.default_rng(0)
    x = random.integers(0, 3, (60, 5)) / 2
    y = (x[:, 0] > 0).astype(int)
    np.savez(lab.folder / "dense.npz", x=x, y=y)
    expected = weights(lab, "dense", {"train": "dense.npz"}, LINEAR)
    for first in (0, 1):
        lines = [
            f"{2 * label - 1:+} qid:{row} "
            + " ".join(f"{i + first}:{v}" for i, v in enumerate(values) if v)
            + " # a note"
            for row, (values, label) in enumerate(zip(x, y, strict=True))
        ]
        (lab.folder / "a9a").write_text("\n".join(["# made up", *lines]))
        assert weights(lab, f"from{first}", {"train": "a9a"}, LINEAR) == expected
    rows = lab.predictions("from1.run", "a9a", "--keep=qid")
    assert [row["qid"] for row in rows] == [str(row) for row in range(60)]
    assert [row["+1"] for row in rows] == [
        row["1"] for row in lab.predictions("dense.run", "dense.npz")
    ]

    sparse = {"categorical": ["index"], "lists": {"index": 5}, "id_weights": {"index": "value"}}
    bag = {"name": "w", "type": "embedding_bag", "input": "index", "combiner": "sum"}
    model = lab.model(
        "sparse",
        model={"loss": "binary_cross_entropy", "layers": [bag | {"buckets": 7, "dim": 1}]},
        data=sparse | {"train": "a9a"},
    )
    odds = 1 / (1 + np.exp(-x @ tensors(model)["w.weight"][1:6, 0]))
    assert [float(row["+1"]) for row in lab.predictions(model, "a9a")] == pytest.approx(
        odds, abs=1e-6
    )


def test_kinds_of_columns(lab):
    def write(odd):
        rows = [f"{odd.get(i, 1000 + i)},{i % 7}%,{i % 2}" for i in range(100)]
        (lab.folder / "a.csv").write_text("\n".join(["Ticket,share,y", *rows]))

    data = {"train": "a.csv", "label": "y"}
    table = {"name": "t", "type": "embedding", "input": "ticket", "buckets": 11, "dim": 1}
    write({5: "PC 17599"})
    lab.model(
        "a",
        model={"layers": [table, {"type": "concat", "inputs": ["t", "numeric"]}, dense(2)]},
        data=data,
    )
    assert resolved(lab, "a")["categorical"] == ["Ticket"]
    assert resolved(lab, "a")["normalize"]["mean"] == [pytest.approx(0.0295)]
    assert 'a.csv:7: Ticket is "PC 17599"' in refusal(lab, data, LINEAR)
    assert "data.categorical" in lab.started[-1].output
    write({5: "PC 17599", 9: "A/5 21171"})
    assert "no embedding reads these categorical columns: Ticket" in refusal(lab, data, LINEAR)


def test_exact_names_come_first(lab):
    (lab.folder / "a.csv").write_text("x,X,Y,y\n" + "1,30,500,a\n3,50,700,b\n" * 8)
    data = {"train": "a.csv", "label": "y"}
    model = lab.model("a", model=LINEAR, data=data)
    assert resolved(lab, "a")["normalize"]["mean"] == [2, 40, 600]
    served = Served(lab, model)
    odds = served.ask("predict", {"Y": 500, "X": 30, "x": 1})[1]["probabilities"]
    assert odds[1] == pytest.approx(float(lab.predictions(model, "a.csv")[0]["b"]), abs=1e-6)
    assert 'lacks "X"' in served.ask("predict", {"Y": 500, "x": 1})[1]["error"]
    (lab.folder / "a.csv").write_text("a b,A-B,y\n1,2,a\n2,1,b\n")
    assert 'could be "a_b": "a b" and "A-B"' in refusal(lab, data | {"numeric": ["a_b"]}, LINEAR)


def test_spellings_of_categories_and_labels(lab):
    rows = np.array([[7, 1], [8, 2.5]] * 8)
    np.savetxt(lab.folder / "a.txt", rows, header="code y")
    with (lab.folder / "a.txt").open("a") as file:
        file.write("007 2.50\n" * 8)
    (lab.folder / "b.txt").write_text("code y\n7 +1\n8.0 np.float64(2.5)\n007 2.5\n")
    table = {"type": "embedding", "input": "code", "buckets": 1009, "dim": 2}
    lab.model(
        "a", model={"layers": [table]}, data={"train": "a.txt", "eval": "b.txt", "label": "y"}
    )
    assert resolved(lab, "a")["class_names"] == [1, 2.5]
    assert summary(lab, "a")["eval"]["accuracy"] == 1


@pytest.mark.parametrize("kind", ["bmp", "gif", "png", "tiff", "webp"])
def test_an_image_is_read_as_pillow_reads_it(lab, kind):
    write_folders(lab.folder / "photos", *images())
    model = lab.model("a", model={"layers": [dense(3)]}, data={"train": "photos"})
    photo = Image.fromarray(images()[0][0])
    (lab.folder / "own").mkdir()
    (lab.folder / "upright").mkdir()
    for turn in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = turn
        path = lab.folder / f"own/{turn}.{kind if turn > 1 else 'jpg'}"
        photo.save(path, kind, exif=exif.tobytes(), lossless=True)
        upright = Image.open(path) if kind in ("bmp", "gif") else photo.copy()
        if kind not in ("bmp", "gif"):
            upright.info["exif"] = exif.tobytes()
        ImageOps.exif_transpose(upright).convert("RGB").save(
            lab.folder / f"upright/{turn}.png", exif=b""
        )
    own, upright = (
        [row["red"] for row in lab.predictions(model, each)] for each in ("own", "upright")
    )
    assert own == upright and len(own) == 8
    path.write_bytes(path.read_bytes()[:-60])
    assert "damaged" in lab.easgd("predict", model, path, code=2)


def test_pixels_that_are_scaled_already_are_left_so(lab):
    x, y = images(side=4)
    model = IMAGE_MODEL | {"input": [4, 4, 3]}
    for name, encode, divisor in [
        ("scaled", lambda image: list(image.ravel() / 255 - 0.5), 1),
        ("raw", lambda image: (image / 255).astype("f4").tobytes(), 1),
        ("counts", lambda image: list(image.ravel()), 255),
        ("bytes", lambda image: image.tobytes(), 255),
    ]:
        rows = [{"px": encode(image), "label": [label]} for image, label in zip(x, y, strict=True)]
        (lab.folder / name).write_bytes(tfrecord(rows))
        lab.model(name, model=model, data={"train": name, "image": "px"})
        assert resolved(lab, name)["divide_by"] == divisor


def test_large_labels_are_learnt_and_told_in_their_own_units(lab):
    x = np.linspace(0, 1, 64)
    prices = 150_000 + 100_000 * x
    np.savetxt(lab.folder / "a.csv", np.c_[x, prices], delimiter=",", header="x,price")
    data = {"train": "a.csv", "eval": "a.csv", "label": "price"}
    model = {"loss": "squared_error", "layers": [dense(1)]}
    lab.model("a", "--set=train.steps=60", model=model, data=data)
    assert "warning: the center" not in lab.started[-1].output
    values = np.array([float(row["value"]) for row in lab.predictions("a.run", "a.csv")])
    loss = np.mean((values - prices) ** 2)
    assert loss < prices.var() / 10
    assert summary(lab, "a")["eval"]["loss"] == pytest.approx(loss, rel=1e-2)
    assert summary(lab, "a")["eval"]["calibration"] == pytest.approx(values.mean() / prices.mean())
    assert json.loads(lab.easgd("eval", "a.run", "a.yaml", "--json"))["loss"] == pytest.approx(
        loss, rel=1e-2
    )
    assert Served(lab, "a.run").ask("predict", {"x": 1})[1]["value"] == pytest.approx(values[-1])


@pytest.mark.parametrize("stream", [False, True])
def test_bad_rows_are_skipped_counted_and_bounded(lab, stream):
    write_table(lab.folder / "train.csv", count=400)
    data = TABLE | {"eval": "train.csv", "stream": stream, "on_error": "skip"}
    expected = weights(lab, "clean", data)
    lines = (lab.folder / "train.csv").read_text().splitlines()
    for place, line in enumerate(["1,a", "big,a,no", "1,a,", "1,a,no,more"]):
        lines.insert(1 + 100 * place, line)
    (lab.folder / "train.csv").write_text("\n".join(lines))
    assert weights(lab, "dirty", data) == expected
    assert "4 of 404 rows are bad, and are skipped. The first is" in lab.started[-1].output
    assert summary(lab, "dirty")["skipped_rows"] == {"train": 4, "eval": 4}
    assert "over data.max_bad_share" in refusal(lab, data | {"max_bad_share": 0.001})
    assert "train.csv:2: the row has 2 cells" in refusal(lab, data | {"on_error": "fail"})

    write_folders(lab.folder / "photos", *images())
    photos = {"train": "photos", "stream": stream, "on_error": "skip"}
    expected = weights(lab, "photos", photos, IMAGE_MODEL)
    (lab.folder / "photos/blue/0.png").write_text("<html>404</html>")
    assert weights(lab, "spoilt", photos, IMAGE_MODEL) == expected


@pytest.mark.parametrize("rule", ["keep_first", "keep_last"])
def test_long_lists_are_cut_in_training_and_serving(lab, rule):
    kept = "a|b" if rule == "keep_first" else "b|c"
    bag = {"layers": [{"type": "embedding_bag", "input": "tags", "buckets": 101, "dim": 2}]}
    data = {"label": "y", "lists": {"tags": 2}}
    for name, tags in {"long": "a|b|c", "cut": kept}.items():
        (lab.folder / f"{name}.csv").write_text("tags,y\n" + f"{tags},0\nd,1\n" * 8)
    assert weights(lab, "long", data | {"train": "long.csv", "long_lists": rule}, bag) == weights(
        lab, "cut", data | {"train": "cut.csv"}, bag
    )
    rows = [{"tags": ["a", "b", "c"]}, {"tags": "a|b|c"}, {"tags": kept}, {"tags": "a|c"}]
    *same, other = Served(lab, "long.run").ask("predict", rows)[1]
    assert same == [same[0]] * 3 != [other] * 3


def test_predict_keeps_keys_and_streams(lab):
    model = table_model(lab)
    (lab.folder / "day=3").mkdir()
    (lab.folder / "day=3/a.csv").write_text('ID,size,kind,label\n007,1,a,x\n"-a,b",2,b,y\n')
    keep = ["--keep=id", "--keep=label", "--keep=day", "--keep=size"]
    rows = lab.predictions(model, "day=3", "--raw", *keep)
    assert list(rows[0]) == ["input", "id", "kept_label", "day", "size", "label", "no", "yes"]
    assert [list(row.values())[1:5] for row in rows] == [
        ["007", "x", "3", "1"],
        ["-a,b", "y", "3", "2"],
    ]
    guarded = lab.easgd("predict", model, "day=3", *keep)
    assert '"\'-a,b"' in guarded and "--raw leaves them" in guarded
    assert 'no column is called "key"' in lab.easgd("predict", model, "day=3", "--keep=key", code=2)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([BIN / "easgd", "predict", model, "-", "--keep=id"], **pipes) as predict:
        predict.stdin.write(b"id,size,kind\n" + b"k,1.5,a\n" * 10_000)
        predict.stdin.flush()
        assert predict.stdout.readline().startswith(b"input,id,")  # The input is still open.
        predict.stdin.close()
        assert predict.stdout.read().splitlines()[-1].startswith(b"input:10001,k,")
    assert predict.returncode == 0
