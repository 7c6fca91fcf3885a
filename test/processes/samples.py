"""Small data sets that can be learnt, and models for them."""

import numpy as np
from PIL import Image

COLOURS = ["blue", "green", "red"]


def images(count=24, side=8, seed=0):
    """Noise that is brighter in the channel of its class, sorted by class."""
    labels = np.arange(count) * 3 // count
    pixels = np.random.default_rng(seed).integers(0, 128, (count, side, side, 3), np.uint8)
    pixels[np.arange(count), :, :, 2 - labels] += 120
    return pixels, labels


def write_folders(root, pixels, labels, names=COLOURS):
    for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / names[label] / f"{index:03}.png")


def write_table(path, count=300, seed=0, names=("no", "yes")):
    """The label is the second name where the size is over 5 or the kind is `a`."""
    random = np.random.default_rng(seed)
    rows = zip(
        random.uniform(0, 10, count).round(2), random.choice(list("abc"), count), strict=True
    )
    lines = [f"{size},{kind},{names[int(size > 5 or kind == 'a')]}" for size, kind in rows]
    path.write_text("\n".join(["size,kind,y", *lines, ""]))


def dense(units, **more):
    return {"type": "dense", "units": units} | more


IMAGE_MODEL = {
    "layers": [
        {"name": "conv", "type": "conv2d", "filters": 4, "kernel_size": 3},
        {"name": "bn", "type": "batch_norm", "activation": "relu"},
        {"type": "global_average_pool"},
        dense(3, name="out"),
    ]
}
TABLE_MODEL = {
    "loss": "binary_cross_entropy",
    "layers": [
        {"name": "kinds", "type": "embedding", "input": "kind", "buckets": 101, "dim": 2},
        {"type": "concat", "inputs": ["numeric", "kinds"]},
        dense(8, name="hidden", activation="tanh"),
        dense(1, name="out"),
    ],
}
TABLE = {"train": "train.csv", "eval": "eval.csv", "label": "y"}
LONGER = {"steps": 300, "batch_size": 16, "threads": 1}


def table_model(lab, *arguments, **options):
    write_table(lab.folder / "train.csv", **options)
    write_table(lab.folder / "eval.csv", seed=1, **options)
    return lab.model("table", *arguments, model=TABLE_MODEL, data=TABLE, train=LONGER)


def image_model(lab, names=COLOURS):
    write_folders(lab.folder / "photos", *images(), names)
    data = {"train": "photos", "eval": "photos", "crop": 6, "flip": True, "normalize": "standard"}
    return lab.model("image", model=IMAGE_MODEL, data=data, train=LONGER)
