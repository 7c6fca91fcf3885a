import torch
from byte_lm import BATCH, rate_factor
from torch.utils.data import DataLoader

from easgd.torch import ElasticAverageOptimizer, ProgressLR
from lm.scripts.bench import Bench


def train(bench: Bench) -> None:
    model, optimizer = bench.model_and_optimizer()
    steps = bench.run.steps
    optimizer = ElasticAverageOptimizer(
        optimizer,
        model,
        algorithm="async_diloco",
        communication_period=bench.run.period,
        steps=steps,
        samples=len(bench.rows),
        batch_size=BATCH,
    )
    schedule = ProgressLR(optimizer, rate_factor)
    with bench.timed(model):
        for batch in DataLoader(bench.rows, batch_sampler=optimizer.batch_sampler()):
            optimizer.zero_grad()
            model(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
        optimizer.finish()
