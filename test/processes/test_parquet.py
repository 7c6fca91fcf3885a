"""Parquet gives the model that the same rows give as CSV."""

import json

import pytest
from conftest import tensors
from samples import TABLE, TABLE_MODEL, dense, table_model, write_table
from with_arrow import arrow, needs_arrow

pytestmark = needs_arrow


def weights(lab, name, data, model=TABLE_MODEL):
    made = tensors(lab.model(name, model=model, data=data))
    return {key: value.tobytes() for key, value in made.items()}


def refusal(lab, data, model=TABLE_MODEL):
    return lab.easgd("train", lab.config(model=model, data=data), "--run-dir=run", code=2)


def test_every_way_to_write_a_table(lab):
    write_table(lab.folder / "train.csv")
    arrow(
        lab.folder,
        """
        import decimal, os
        table = pa.csv.read_csv("train.csv")
        pq.write_table(table, "plain.parquet")
        pq.write_table(table.rename_columns(["SIZE", "Kind", "Y"]), "silent", row_group_size=7,
                       compression="zstd", use_dictionary=False, write_page_checksum=True)
        exact = pa.array([decimal.Decimal(str(x)) for x in table["size"].to_pylist()])
        pq.write_table(pa.table({"size": exact, "kind": table["kind"].dictionary_encode(),
                                 "y": table["y"].cast(pa.large_string()),
                                 "__index_level_0__": range(300)}), "typed.parquet")
        os.makedirs("spark/_logs")
        for part, rows in enumerate([table[:0], table[:100], table[100:]]):
            pq.write_table(rows, f"spark/part-{part}.snappy.parquet")
        for name, text in {"_SUCCESS": "", "_committed_1": "{}", ".part-0.crc": "x",
                           "part-9.parquet": "", "_logs/a.parquet": "x"}.items():
            open(f"spark/{name}", "w").write(text)
        """,
    )
    expected = weights(lab, "csv", {"train": "train.csv", "label": "y"})
    for number, path in enumerate(["plain.parquet", "silent", "typed.parquet", "spark", "spark/*"]):
        assert weights(lab, f"p{number}", {"train": path, "label": "y"}) == expected, path
    streamed = {"label": "y", "stream": True, "shuffle_buffer": 50}
    assert weights(lab, "s", streamed | {"train": "silent"}) == weights(
        lab, "c", streamed | {"train": "train.csv"}
    )


def test_lists_nulls_and_folders_as_columns(lab):
    arrow(
        lab.folder,
        """
        rows = [{"country": ["a/b", "DE", None][i // 20],
                 "tags": [[], None, [7, None, 2**40], [i]][i % 4],
                 "point": [i / 4, -i], "flag": [True, False, None][i % 3],
                 "x": [float("nan"), None, i][i % 3], "y": i % 2} for i in range(60)]
        rows.sort(key=lambda row: ["DE", None, "a/b"].index(row["country"]))
        pq.write_to_dataset(pa.Table.from_pylist(rows), "hive", ["country"], use_threads=False)
        def cell(value):
            if isinstance(value, list):
                return "|".join(map(cell, value))
            return "" if value is None else str(value)
        lines = [",".join(rows[0]), *(",".join(map(cell, row.values())) for row in rows)]
        open("same.csv", "w").write("\\n".join(lines))
        """,
    )
    tables = [
        {"name": name, "type": "embedding_bag", "input": name, "buckets": 1009, "dim": 2}
        for name in ("tags", "country")
    ]
    joined = {"type": "concat", "inputs": ["numeric", "tags", "country"]}
    model = {"layers": [*tables, joined, dense(2)]}
    listed = {"numeric": ["point", "flag", "x"], "categorical": ["tags", "country"], "label": "y"}
    expected = weights(
        lab, "csv", listed | {"train": "same.csv", "lists": {"tags": 3, "point": 2}}, model
    )
    found = weights(lab, "found", {"train": "hive", "label": "y"}, model)
    assert found.keys() == expected.keys()
    assert "lists:\n    tags: 3\n    point: 2" in (lab.folder / "found.run/config.yaml").read_text()
    for path in ("hive", "same.csv"):
        rows = lab.predictions("csv.run", path, "--keep=country", "--keep=TAGS")
        assert [(row["country"], row["TAGS"]) for row in rows[2::38]] == [
            ("DE", f"7||{2**40}"),
            ("a/b", ""),
        ]
        expected.setdefault("odds", [row["1"] for row in rows])
        assert [row["1"] for row in rows] == expected["odds"]

    short = listed | {"train": "hive", "lists": {"tags": 2, "point": 2}}
    assert "row 3: tags has more than 2 values" in refusal(lab, short, model)
    assert weights(lab, "a", short | {"long_lists": "keep_last"}, model) == weights(
        lab, "b", short | {"long_lists": "keep_last", "train": "same.csv"}, model
    )


def test_what_cannot_be_read_is_named(lab):
    model = table_model(lab)
    arrow(
        lab.folder,
        """
        import os
        table = pa.csv.read_csv("train.csv")
        pq.write_table(table.append_column("vector", pa.array([{"type": 1}] * 300)), "ml.parquet")
        pq.write_table(table, "a.parquet", write_page_checksum=True, compression="none")
        pq.write_table(table.drop_columns("kind"), "lacking.parquet")
        for name in ("delta/_delta_log", "busy/_temporary"):
            os.makedirs(name)
            pq.write_table(table, os.path.dirname(name) + "/part-0.parquet")
        """,
    )
    whole = (lab.folder / "a.parquet").read_bytes()
    (lab.folder / "cut.parquet").write_bytes(whole[:-20])
    (lab.folder / "flipped.parquet").write_bytes(whole[:100] + b"\xff\xff" + whole[102:])
    for train, words in [
        ("ml.parquet", '"vector" is a struct<type: int64>'),
        ("cut.parquet", "cut.parquet cannot be read as Parquet"),
        ("flipped.parquet", "checksum"),
        (["a.parquet", "lacking.parquet"], 'no column is called "kind"'),
        ("delta", "Delta or Hudi"),
        ("busy", "has not finished"),
    ]:
        assert words in refusal(lab, {"train": train, "label": "y", "on_error": "skip"})

    config = lab.config(data=TABLE | {"eval": "ml.parquet", "format": "parquet"})
    same = lab.config("same", data=TABLE | {"eval": "train.csv"})
    scores = [json.loads(lab.easgd("eval", model, each, "--json")) for each in (config, same)]
    assert scores[0] == pytest.approx(scores[1])
