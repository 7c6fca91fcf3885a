"""One of a job's workers: a DDP or FSDP2 group, or a plain process. It notes what it has read."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

import easgd.torch

SAMPLES = 1200

kind, *faults = sys.argv[1:]
torch.manual_seed(0)
inputs = torch.randn(SAMPLES, 5)
model = plain = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1))
if kind != "plain":
    dist.init_process_group("gloo")
if kind == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
if kind == "pairs":
    model = nn.parallel.DistributedDataParallel(model, process_group=dist.new_subgroups(2)[0])
if kind == "fsdp":
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = easgd.torch.ElasticAverageOptimizer(
    torch.optim.Adam(model.parameters(), 0.02),
    plain,
    communication_period=3,
    samples=SAMPLES,
    batch_size=6,
    epochs=2,
    run_dir="run",
    settings={"network.lease_seconds": 3, "checkpoint.every_steps": 20},
)
if kind == "late":
    model = nn.parallel.DistributedDataParallel(model)
place = f"{optimizer.rank}-{optimizer.group_rank}"
note = {"read": [], "had_state": bool(optimizer.state), "workers": easgd.role().workers}
for step, batch in enumerate(DataLoader(range(SAMPLES), batch_sampler=optimizer.batch_sampler())):
    optimizer.zero_grad()
    (model(inputs[batch]) - inputs[batch, :1]).square().mean().backward()
    before = optimizer.steps
    if "lone-center" in faults and optimizer.group_rank == 0:
        with optimizer.center():
            pass
    optimizer.step()
    note["read"] += batch.tolist() * (optimizer.steps - before)
    if f"kill-{place}" in faults and step == 30 and not Path(f"killed-{place}").exists():
        Path(f"killed-{place}").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    if "stop" in faults and step == 30 and optimizer.group_rank == 1:
        os.kill(os.getpid(), signal.SIGTERM)
    if "wait" in faults and not list(Path().glob("back-*")):
        time.sleep(0.2)
    if note["had_state"]:
        Path(f"back-{place}").touch()
if "no-finish" in faults:
    dist.destroy_process_group()
    sys.exit()
optimizer.finish()
note["outputs"] = model(torch.eye(5)).flatten().tolist()
Path(f"note-{place}.json").write_text(json.dumps(note))
if kind != "plain":
    dist.destroy_process_group()
