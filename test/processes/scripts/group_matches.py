"""Under torchrun: each kind of group takes the path of one process on the same whole batches."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from easgd.torch import ElasticAverageOptimizer

WIDE = 600_001  # So that the shares cut the variables, and the shards are uneven.


class Net(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.table = nn.Embedding(WIDE, 4)
        self.frozen = nn.Embedding(WIDE, 4).requires_grad_(False)
        self.inner = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
        self.inner[2].weight = self.inner[0].weight
        self.register_buffer("count", torch.tensor(3))

    def forward(self, ids):
        return (self.inner(self.table(ids)) - self.frozen(ids)).square().mean()


def shared(net, kind):
    net.inner = checkpoint_wrapper(net.inner)
    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(net)
    for module in (net.inner, net):
        fully_shard(module, mesh=init_device_mesh("cpu", (2,)))
    return net


def train(net, optimizer, part, steps):
    for step in steps:
        ids = torch.randint(WIDE, (8,), generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        net(ids[part]).backward()
        optimizer.step()


def run(net, part, folder, steps, **options):
    inner = torch.optim.SGD(net.parameters(), 0.5, momentum=0.5)
    options |= {"communication_period": 2, "overlap": False, "steps": steps.stop}
    optimizer = ElasticAverageOptimizer(inner, net, run_dir=folder, **options)
    train(net, optimizer, part, steps[:-2])
    with optimizer.center(), torch.no_grad():
        loss = net(torch.arange(4))
    optimizer.load_center(middle := Net(seed=7))
    torch.testing.assert_close(middle(torch.arange(4)), loss)
    train(net, optimizer, part, steps[-2:])
    return optimizer


rank = int(os.environ["RANK"])
dist.init_process_group("gloo")
for kind, options, tolerance in (
    ("ddp", {}, 1e-5),
    ("fsdp", {"algorithm": "async_diloco", "fragments": 2}, 1e-5),
    ("fsdp", {"wire": "int4"}, 1e-2),
):
    folder = Path(f"{kind}-{len(options)}")
    # The second start has other weights, and must take the run's, with the momentum.
    for seed, steps in ((0, range(5)), (1, range(5, 9))):
        alone = run(Net(seed), slice(None), f"{folder}-{rank}", steps, task_index=0, **options)
        alone.finish()
        alone.load_center(expected := Net(seed=8))
        net = shared(Net(seed), kind)
        group = run(net, slice(rank, None, 2), folder, steps, **options)
        assert (group.group_rank, group.group_size, group.role.workers) == (rank, 2, 1)
        group.finish()
        group.load_center(found := Net(seed=9))
        dist.barrier()
        (saved := Net(seed=10)).load_state_dict(load_file(folder / "model.safetensors"))
        for each in (found, saved):
            torch.testing.assert_close(
                each.state_dict(), expected.state_dict(), rtol=0, atol=tolerance
            )
        torch.testing.assert_close(net(torch.arange(4)), found(torch.arange(4)))
    assert not torch.equal(expected.inner[0].weight, Net(0).inner[0].weight)

# The script's usual last line finishes the job.
net = shared(Net(0), "fsdp")
run(net, slice(rank, None, 2), sys.argv[1], range(5))
dist.destroy_process_group()
