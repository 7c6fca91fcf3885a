import torch
from byte_lm import BATCH, rate_factor
from torch.utils.data import DataLoader, RandomSampler
from torchft import Manager, ProcessGroupGloo
from torchft.local_sgd import DiLoCo

from lm.scripts.bench import Bench


def train(bench: Bench) -> None:
    model, optimizer = bench.model_and_optimizer()
    steps = bench.run.steps
    period = int(bench.run.period)
    manager = Manager(
        ProcessGroupGloo(),
        lambda state: (model.load_state_dict(state[0]), optimizer.load_state_dict(state[1])),
        lambda: (model.state_dict(), optimizer.state_dict()),
        min_replica_size=1,
        use_async_quorum=False,
        hostname=bench.address,
    )
    outer = torch.optim.SGD(
        model.parameters(), bench.run.outer_rate, bench.run.outer_momentum, nesterov=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda _: rate_factor(manager.batches_committed() * period / steps)
    )
    torch.seed()  # Or every replica would draw the same batches.
    sampler = RandomSampler(bench.rows, num_samples=steps * BATCH)
    diloco = DiLoCo(
        manager,
        [model],
        optimizer,
        outer,
        period,
        pin_memory=False,
        use_bucketization=True,
        bucket_cap_mb=1,
    )
    with diloco, bench.timed(model):
        for batch in DataLoader(bench.rows, BATCH, sampler=sampler):
            optimizer.zero_grad()
            model(batch).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            if manager.batches_committed() * period >= steps:
                break
