"""Pre-trains a small language model under torchrun, on machines that may come and go.

Each process is a worker:
    torchrun --standalone --nproc-per-node 4 examples/torchrun_pretrain.py --run-dir run
Each torchrun is a worker, whose ranks share a model by DDP or FSDP2:
    easgd train --workers 2 -- torchrun --standalone --nproc-per-node 2 \\
        examples/torchrun_pretrain.py --parallel fsdp

The text is Debian's dict-gcide.
"""

import argparse

import byte_lm
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

import easgd.torch

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--parallel", choices=("ddp", "fsdp"))
parser.add_argument("--steps", type=int, default=3200, help="of all workers together")
parser.add_argument("--run-dir", help="where a job that was stopped goes on from")
flags = parser.parse_args()

torch.manual_seed(1)
rows, held_out = byte_lm.load_text()
model = byte_lm.Transformer()
if flags.parallel:
    dist.init_process_group("gloo")
if flags.parallel == "ddp":
    model = torch.nn.parallel.DistributedDataParallel(model)
if flags.parallel == "fsdp":
    for module in (*model.blocks, model):
        fully_shard(module, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))

optimizer = easgd.torch.ElasticAverageOptimizer(
    torch.optim.AdamW(model.parameters(), 0.005, betas=(0.9, 0.99), weight_decay=0.01),
    model,
    algorithm="async_diloco",
    communication_period=20,
    steps=flags.steps,
    samples=len(rows),
    batch_size=byte_lm.BATCH,
    run_dir=flags.run_dir,
)
schedule = easgd.torch.ProgressLR(optimizer, byte_lm.rate_factor)

for batch in DataLoader(rows, batch_sampler=optimizer.batch_sampler()):
    optimizer.zero_grad()
    loss = model(batch)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.record_loss(loss)
    optimizer.step()
    schedule.step()

optimizer.finish()
with torch.no_grad():
    optimizer.report(loss=sum(model(part) for part in held_out.chunk(8)) / 8)
if flags.parallel:
    dist.destroy_process_group()
