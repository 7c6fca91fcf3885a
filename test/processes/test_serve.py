import gzip
import http.client
import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import ENDLESS, wait_for
from samples import COLOURS, image_model, images, table_model
from served import Served


def test_images(lab):
    model = image_model(lab)
    served = Served(lab, model, "--max-upload-mib=1")
    assert served.url.startswith("http://127.0.0.1:")
    assert served.ask("healthz") == (200, {"status": "ok"})

    photo = lab.folder / "photos/red/023.png"
    (row,) = lab.predictions(model, photo)
    expected = {
        "label": "red",
        "probabilities": pytest.approx([float(row[c]) for c in COLOURS], abs=1e-6),
    }
    with ThreadPoolExecutor(8) as pool:
        for answer in pool.map(
            served.ask, ["predict"] * 16, [photo.read_bytes(), images()[0][23].tolist()] * 8
        ):
            assert answer == (200, expected)
    for several in (
        images()[0][22:].tolist(),
        [{"input": each} for each in images()[0][22:].tolist()],
    ):
        assert served.ask("predict", several)[1][1] == expected
    assert (
        served.ask("predict", gzip.compress(photo.read_bytes()), Content_Encoding="gzip")[1]
        == expected
    )
    form = (
        b'--x\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n'
        + photo.read_bytes()
        + b"\r\n--x--\r\n"
    )
    assert served.ask("predict", form, Content_Type="multipart/form-data; boundary=x") == (
        200,
        expected,
    )

    for body, words in [
        (b"", "PNG or JPEG"),
        (b"GIF89a", "0 by 0"),
        (b"%PDF-1.7", "PNG or JPEG"),
        (photo.read_bytes()[:60], "damaged"),
        (b"[1, 2", "not valid"),
        (b"[" * 9999, "nested too deeply"),
        ([[1, 2], [3]], "equally long"),
        ([1, 2], "takes [8, 8, 3]"),
        ([1e300] * 192, "value 1"),
    ]:
        status, answer = served.ask("predict", body)
        assert status == 400 and words in answer["error"]
    assert served.ask("predict", b" " * (2**20 + 1))[0] == 413
    assert served.ask("predict", gzip.compress(b" " * 2**21), Content_Encoding="gzip")[0] == 413
    assert (served.ask("predict")[0], served.ask("nowhere")[0]) == (405, 404)

    port = served.url.split(":")[2].strip("/")
    assert "already in use" in lab.easgd("serve", model, f"--port={port}", code=2)
    served.process.popen.send_signal(signal.SIGTERM)
    served.process.finish(143)


def test_rows(lab):
    model = table_model(lab)
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # As under nohup.
    try:
        served = Served(lab, model)
    finally:
        signal.signal(signal.SIGHUP, usual)
    served.process.popen.send_signal(signal.SIGHUP)
    (lab.folder / "new.csv").write_text("size,kind\n4.5,b\n,a\n")
    known, missing = (float(row["yes"]) for row in lab.predictions(model, "new.csv"))
    for row, expected in [
        ({"size": 4.5, "kind": "b"}, known),
        ({"Size": " 4.5", "kind": ["b"], "y": "ignored"}, known),
        ({"size": None, "kind": "a"}, missing),
    ]:
        assert served.ask("predict", row)[1]["probabilities"][1] == pytest.approx(
            expected, abs=1e-6
        )
    for row, words in [
        ({"size": 1}, 'lacks "kind"'),
        ({"size": "big", "kind": "a"}, 'size is "big"'),
        ({"size": [1, 2], "kind": "a"}, "more than 1 value"),
        ({"size": {}, "kind": [[]]}, "must be a value"),
        ([1, 2, 3], "JSON object"),
    ]:
        status, answer = served.ask("predict", row)
        assert status == 400 and words in answer["error"]


def test_lists_of_rows_share_batches_and_connections(lab):
    model = table_model(lab)
    served = Served(lab, model, "--threads=1")
    lines = (lab.folder / "eval.csv").read_text().splitlines()[1:]
    rows = [{"size": float(line.split(",")[0]), "kind": line.split(",")[1]} for line in lines]
    expected = pytest.approx(
        [float(row["yes"]) for row in lab.predictions(model, "eval.csv")], abs=1e-6
    )
    assert [each["probabilities"][1] for each in served.ask("predict", rows)[1]] == expected
    assert served.ask("predict", []) == (200, [])
    assert served.ask("predict", [rows[0] | {"extra": {"a": [{}]}}])[0] == 200
    for body, status, words in [
        ([*rows, {"size": 1}], 400, 'row 301: the row lacks "kind"'),
        ([rows[0], 7], 400, "row 2 is no JSON object"),
        ([{"SIZE": 1, "Size": 2, "kind": "a"}], 400, "two columns could be"),
        (rows * 334, 413, "100000 samples"),
    ]:
        answer = served.ask("predict", body)
        assert answer[0] == status and words in answer[1]["error"]

    # A long request keeps the one thread busy, so the short ones gather behind it.
    before = served.metrics()
    long, *short = (http.client.HTTPConnection(*served.address) for _ in range(len(rows) + 1))
    for _ in range(2):
        long.request("POST", "/predict", json.dumps(rows * 330))
        for connection, row in zip(short, [*rows[:-1], {"size": "bad", "kind": "a"}], strict=True):
            connection.request("POST", "/predict", json.dumps(row))
        *answers, refused = (json.load(each.getresponse()) for each in short)
        assert "bad" in refused["error"] and len(json.load(long.getresponse())) == 99000
        assert [each["probabilities"][1] for each in answers] == pytest.approx(
            expected.expected[:-1], abs=1e-6
        )
        assert all(each.sock is not None for each in short)  # They were kept alive.
    grown = {name: value - before.get(name, 0) for name, value in served.metrics().items()}
    assert grown["serve_rows_total"] == 2 * (99000 + 299)
    assert grown["serve_batches_total"] < 2 * (387 + 299)
    assert grown['serve_requests_total{code="400"}'] == 2


def test_it_follows_a_run_and_outlives_a_damaged_model(lab):
    (lab.folder / "ids.csv").write_text("id,y\n" + "".join(f"{i},{i % 2}\n" for i in range(3000)))
    table = {"name": "t", "type": "embedding", "input": "id", "dim": 4}
    config = lab.config(
        model={"loss": "squared_error", "layers": [table, {"type": "dense", "units": 1}]},
        data={"train": "ids.csv", "label": "y", "categorical": ["id"]},
        checkpoint={"every_seconds": 0.3, "keep": 100},
        train={"batch_size": 1, "threads": 1},
    )
    job = lab.train("--workers=1", ENDLESS, config=config)
    wait_for(lab.checkpoints)
    served, pinned = Served(lab, "run"), Served(lab, "run", "--no-follow")
    rows = [{"id": each} for each in range(0, 3100, 7)]
    while served.metrics()["serve_model_loads_total"] < 4:
        assert served.ask("predict", rows)[0] == 200
    job.popen.kill()
    for pid in job.session():
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not job.session())
    steps = json.loads(lab.checkpoints()[-1].read_text())["steps"]
    wait_for(lambda: served.ask("model")[1]["steps"] == steps)
    assert pinned.ask("model")[1]["steps"] < steps

    lab.easgd("export", "run", "-o", "live.safetensors")
    file = Served(lab, "live.safetensors")
    answers = file.ask("predict", rows)
    assert (
        answers == served.ask("predict", rows) and len({each["value"] for each in answers[1]}) > 9
    )
    (lab.folder / "cut").write_bytes((lab.folder / "live.safetensors").read_bytes()[:-4])
    shutil.move(lab.folder / "cut", lab.folder / "live.safetensors")
    wait_for(lambda: "still serving" in file.process.output)
    assert file.ask("predict", rows) == answers
    lab.easgd("export", "run", "--checkpoint=1", "-o", "live.safetensors")
    wait_for(lambda: file.ask("predict", rows) != answers)
