"""What the wrapper adds to the step of the convolutional net, as a worker of `easgd train`.

Plain and wrapped steps take turns, a period at a time, and their means count every exchange.
"""

import statistics
import sys
import time

import torch
from racing import verdict
from torch_step import cnn, load

import easgd.torch

PERIOD, ROUNDS = 10, 21


def main() -> int:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    model, inner, batch = cnn("cpu")
    wrapped = easgd.torch.ElasticAverageOptimizer(inner, model, communication_period=PERIOD)
    images, labels = (each.split(batch) for each in load(False))

    def seconds(optimizer: torch.optim.Optimizer, first: int) -> float:
        start = time.perf_counter()
        for index in range(first, first + PERIOD):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[index]), labels[index]).backward()
            optimizer.step()
        return time.perf_counter() - start

    seconds(inner, 0)
    for _ in range(PERIOD // 2):  # So that each exchange is over within its own turn.
        wrapped.step()
    pairs = [
        (seconds(wrapped, turn * PERIOD), seconds(inner, turn * PERIOD)) for turn in range(ROUNDS)
    ]
    wrapped.finish()
    ratios = [ours / plain for ours, plain in pairs]
    ratio = statistics.median(ratios)
    plain_ms = 1e3 * statistics.median(plain for _, plain in pairs) / PERIOD
    print(
        f"A step of PyTorch {torch.__version__} takes {plain_ms:.0f} ms, "
        f"and {ratio:.3f}x that when wrapped ({min(ratios):.2f} to {max(ratios):.2f})"
    )
    return 0 if verdict("target 1.05x", ratio < 1.05) else 1


if __name__ == "__main__":
    sys.exit(main())
