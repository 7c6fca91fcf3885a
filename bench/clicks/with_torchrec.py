"""One rank of TorchRec's training of clicks_deepfm, with fused tables and Adagrad throughout.

Usage, under torchrun: with_torchrec.py SAMPLES BATCH THREADS. Rank 0 prints the samples a second.
"""

import json
import sys
import time
from typing import Any

import make_clicks
import torch
import torch.distributed as dist
import torchrec
from torch import nn
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, Topology
from torchrec.distributed.planner.types import ParameterConstraints

from clicks import rival_data
from clicks.rival_data import BUCKETS, COLUMNS, FIRST_SUM, RATE, UNITS, WIDTH

KEYS = [f"c{column}" for column in range(COLUMNS)]
# Its rows come in fours. The wide weight rides in the same row, which spares it a second lookup.
ROW = WIDTH + 4


class DeepFm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        tables = [
            torchrec.EmbeddingBagConfig(int(rows), ROW, key, feature_names=[key])
            for key, rows in zip(KEYS, BUCKETS, strict=True)
        ]
        self.tables = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
        self.deep = nn.Sequential(
            nn.Linear(make_clicks.COUNTS + COLUMNS * WIDTH, UNITS[0]),
            nn.ReLU(),
            nn.Linear(*UNITS),
            nn.ReLU(),
            nn.Linear(UNITS[1], 1),
        )

    def forward(self, numbers: torch.Tensor, ids: Any) -> Any:
        rows = self.tables(ids).values().view(-1, COLUMNS, ROW)
        factors, wide, _ = rows.split([WIDTH, 1, ROW - WIDTH - 1], 2)
        pairs = (factors.sum(1).square() - factors.square().sum(1)).sum(1) / 2
        deep = self.deep(torch.cat([numbers, factors.flatten(1)], 1))
        return deep[:, 0] + pairs + wide.sum((1, 2))


def sharded(plain: DeepFm, batch: int) -> Any:
    _apply_optimizer_in_backward(torch.optim.Adagrad, plain.tables.parameters(), {"lr": RATE})
    fused = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    planner = EmbeddingShardingPlanner(
        Topology(dist.get_world_size(), "cpu"), batch, constraints=dict.fromkeys(KEYS, fused)
    )
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.collective_plan(plain, sharders, dist.GroupMember.WORLD)
    return DistributedModelParallel(plain, device=torch.device("cpu"), plan=plan, sharders=sharders)


def main() -> None:
    samples, batch, threads = map(int, sys.argv[1:])
    torch.set_num_threads(threads)
    dist.init_process_group("gloo")
    plain = DeepFm()
    model = sharded(plain, batch)
    dense = torch.optim.Adagrad(plain.deep.parameters(), RATE, initial_accumulator_value=FIRST_SUM)
    steps = samples // batch // dist.get_world_size()
    data = rival_data.load(steps * batch, dist.get_rank())
    lengths = torch.ones(COLUMNS * batch, dtype=torch.int32)
    batches = [
        (labels, numbers, torchrec.KeyedJaggedTensor(KEYS, ids.T.flatten(), lengths=lengths))
        for labels, numbers, ids in zip(
            *(torch.from_numpy(each).split(batch) for each in data), strict=True
        )
    ]
    warm_steps, start = steps // 10, 0.0
    for step, (labels, numbers, ids) in enumerate(batches):
        if step == warm_steps:
            start = time.perf_counter()
        dense.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(numbers, ids), labels).backward()
        dense.step()
    done = (steps - warm_steps) * batch * dist.get_world_size()
    if dist.get_rank() == 0:
        print(json.dumps({"samples_per_second": done / (time.perf_counter() - start)}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
