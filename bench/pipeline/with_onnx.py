"""The census model in ONNX Runtime behind FastAPI. MODEL names easgd's file of it."""

import functools
import json
import os
from typing import Any

import numpy as np
import onnxruntime
import xxhash
from fastapi import FastAPI, Request, Response
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

BUCKETS = 10_000

with safe_open(os.environ["MODEL"], "numpy") as file:
    WEIGHTS = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    READING, CLASSES = (
        json.loads(file.metadata()[key]) for key in ("preprocessing", "class_names")
    )
MEAN, DEVIATION = (np.float32(READING["normalize"][key]) for key in ("mean", "std"))


def make_session() -> Any:
    def node(kind: str, inputs: str, output: str, **attributes: Any) -> Any:
        return helper.make_node(kind, inputs.split(), [output], **attributes)

    def dense(name: str, source: str) -> Any:
        return node("Gemm", f"{source} {name}.weight {name}.bias", name, transB=1)

    nodes = [
        node("Gather", "categories.weight ids", "rows"),
        node("Flatten", "rows", "flat"),
        node("Concat", "numbers flat", "all", axis=1),
        dense("fc1", "all"),
        node("Relu", "fc1", "h1"),
        dense("fc2", "h1"),
        node("Relu", "fc2", "h2"),
        dense("deep", "h2"),
        node("Gather", "wide.weight ids", "terms"),
        node("ReduceSum", "terms", "wide", axes=[1], keepdims=0),
        node("Gather", "wide_cross.weight cross", "crossed"),
        node("Sum", "deep wide crossed", "logit"),
        node("Sigmoid", "logit", "odds"),
    ]
    value = helper.make_tensor_value_info
    inputs = [
        value("numbers", TensorProto.FLOAT, [None, MEAN.size]),
        value("ids", TensorProto.INT64, [None, len(READING["categorical"])]),
        value("cross", TensorProto.INT64, [None]),
    ]
    weights = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    graph = helper.make_graph(
        nodes, "census", inputs, [value("odds", TensorProto.FLOAT, [None, 1])], weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def draw(state: int) -> int:
    bits = (state + 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def mixed(first: int, text: str) -> int:
    return draw(draw(draw(first) + xxhash.xxh64_intdigest(text.encode()) % 2**48))


# With these caches, it pays for no hashing.
@functools.cache
def row_of(column: int, text: str) -> int:
    return mixed(column, text) % BUCKETS


@functools.cache
def crossed_row_of(education: str, occupation: str) -> int:
    return mixed(mixed(0, education), occupation) % BUCKETS


app, session = FastAPI(), make_session()


async def predict(request: Request) -> Response:
    given = json.loads(await request.body())
    rows = given if isinstance(given, list) else [given]
    numbers = np.array([[row[name] for name in READING["numeric"]] for row in rows], np.float32)
    ids = [[row_of(i, row[name]) for i, name in enumerate(READING["categorical"])] for row in rows]
    cross = [crossed_row_of(row["education"], row["occupation"]) for row in rows]
    inputs = {
        "numbers": (numbers - MEAN) / DEVIATION,
        "ids": np.array(ids),
        "cross": np.array(cross),
    }
    answers = [
        {"label": CLASSES[odds > 0.5], "probabilities": [1 - odds, odds]}
        for odds in session.run(None, inputs)[0][:, 0].tolist()
    ]
    body = json.dumps(answers if isinstance(given, list) else answers[0])
    return Response(body, media_type="application/json")


app.post("/predict")(predict)
app.get("/healthz")(lambda: {"status": "ok"})
