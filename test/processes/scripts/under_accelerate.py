"""A worker under Accelerate, whose optimizer is wrapped before or after it is prepared."""

import json
import sys
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

import easgd.torch

set_seed(42)
accelerator = Accelerator(gradient_accumulation_steps=2, cpu=True)
inputs, model = torch.randn(200, 3), torch.nn.Linear(3, 1)
optimizer = torch.optim.Adam(model.parameters(), 0.05)
loader = DataLoader(range(200), 2, shuffle=True, generator=torch.Generator().manual_seed(1))
wraps_first = easgd.role().rank == 1
if wraps_first:
    optimizer = easgd.torch.ElasticAverageOptimizer(optimizer, model, communication_period=2)
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
if not wraps_first:
    optimizer = easgd.torch.ElasticAverageOptimizer(optimizer, model, communication_period=2)
if "resume" in sys.argv:
    accelerator.load_state("early")
note = {
    "read": [],
    "first": model.weight.flatten().tolist(),
    "is_main": accelerator.is_main_process,
}
while optimizer.running:
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(
                (model(inputs[batch]).flatten() - inputs[batch].sum(1)).square().mean()
            )
            optimizer.step()
            optimizer.zero_grad()
        note["read"] += batch.tolist()
        if len(note["read"]) == 4 and "resume" not in sys.argv:
            accelerator.save_state("early")
        if not optimizer.running:
            break
optimizer.finish()
note["last"] = model.weight.flatten().tolist()
Path(f"note-{optimizer.rank}.json").write_text(json.dumps(note))
