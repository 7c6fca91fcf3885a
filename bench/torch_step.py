"""Times the step of configs/fashion_mlp.yaml in PyTorch eager, and prints it as JSON.

PyTorch gets its best case: a fused optimizer, denormals flushed, and batches that are already
floats in memory. Our own figure includes gathering and scaling each batch.
"""

import gzip
import json
import statistics
import time
from pathlib import Path

import torch

DATA = Path("/usr/share/datasets/fashion-mnist")
BATCH = 128
WARM_UP = 50
STEPS = 400


def read_idx(name: str, header_bytes: int) -> torch.Tensor:
    values = bytearray(gzip.decompress((DATA / name).read_bytes())[header_bytes:])
    return torch.frombuffer(values, dtype=torch.uint8)


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    images = (read_idx("train-images-idx3-ubyte.gz", 16).view(-1, 784) / 255).split(BATCH)
    labels = read_idx("train-labels-idx1-ubyte.gz", 8).long().split(BATCH)
    model = torch.nn.Sequential(
        torch.nn.Linear(784, 256),
        torch.nn.ReLU(inplace=True),
        torch.nn.Linear(256, 128),
        torch.nn.ReLU(inplace=True),
        torch.nn.Linear(128, 10),
    )
    optimizer = torch.optim.Adagrad(
        model.parameters(), lr=0.02, initial_accumulator_value=1e-4, fused=True
    )
    times = []
    for step in range(WARM_UP + STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images[step]), labels[step]).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    median_ms = 1000 * statistics.median(times[WARM_UP:])
    print(json.dumps({"median_ms": median_ms, "version": torch.__version__}))


if __name__ == "__main__":
    main()
