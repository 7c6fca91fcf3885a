import gzip
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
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
        (b"GIF89a", "PNG or JPEG"),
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
