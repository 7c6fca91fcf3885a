"""A worker under Hugging Face's Trainer. It notes its samples, its rates and its weights."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn
from transformers import Trainer, TrainingArguments

import easgd.transformers

note = {"read": [], "rates": []}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = nn.Linear(3, 1)

    def forward(self, x, labels, index):
        if self.training:
            note["read"] += index.tolist()
            rate = trainer.optimizer.param_groups[0]["lr"]
            note["rates"].append((elastic.worker.progress, rate))
            note.setdefault("first", self.line.weight.flatten().tolist())
            note.setdefault("random", torch.rand(1).item())
        return {"loss": (self.line(x).flatten() - labels).square().mean()}


torch.manual_seed(0)
samples = [{"x": x, "labels": x.sum(), "index": i} for i, x in enumerate(torch.randn(200, 3))]
elastic = easgd.transformers.ElasticAveraging(communication_period=2)
arguments = TrainingArguments(
    "out",
    num_train_epochs=4,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    learning_rate=0.1,
    eval_strategy="steps",
    eval_steps=30,
    save_steps=10,
    dataloader_num_workers=int("loaders" in sys.argv),
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Trainer(
    Net(), arguments, train_dataset=samples, eval_dataset=samples, callbacks=[elastic]
)
trainer.train(resume_from_checkpoint="out/checkpoint-10" if "resume" in sys.argv else None)
trainer.save_model()
note["last"] = trainer.model.line.weight.flatten().tolist()
Path(f"note-{elastic.worker.rank}-{elastic.worker.group_rank}.json").write_text(json.dumps(note))
if elastic.worker.group_rank == 0:
    Net().load_state_dict(load_file("run/model.safetensors"))
