import torch
from byte_lm import BATCH, rate_factor
from torch.utils.data import DataLoader, RandomSampler

from lm.scripts.bench import Bench


def train(bench: Bench) -> None:
    model, optimizer = bench.model_and_optimizer()
    steps = bench.run.steps
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step / steps))
    sampler = RandomSampler(bench.rows, num_samples=steps * BATCH)
    with bench.timed(model):
        for batch in DataLoader(bench.rows, BATCH, sampler=sampler):
            optimizer.zero_grad()
            model(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
