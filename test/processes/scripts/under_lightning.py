"""A worker under Lightning. It notes its samples, its rates and its weights."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import load_file
from torch.utils.data import DataLoader, TensorDataset

import easgd.lightning

note = {"read": [], "rates": []}


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(3, 1)

    def loss(self, x):
        return (self.line(x).flatten() - x.sum(1)).square().mean()

    def training_step(self, batch):
        note["read"] += batch[1].tolist()
        note["rates"].append((elastic.worker.progress, self.optimizers().param_groups[0]["lr"]))
        note.setdefault("first", self.line.weight.flatten().tolist())
        note.setdefault("random", torch.rand(1).item())
        return self.loss(batch[0])

    def validation_step(self, batch):
        self.log("val_loss", self.loss(batch[0]))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


lightning.seed_everything(0)
samples = TensorDataset(torch.randn(200, 3), torch.arange(200))
elastic = easgd.lightning.ElasticAveraging(communication_period=2)
saver = ModelCheckpoint(f"out-{easgd.role().rank}", "{step}", save_top_k=-1, every_n_train_steps=10)
trainer = lightning.Trainer(
    max_epochs=4,
    accumulate_grad_batches=2,
    accelerator="cpu",
    devices=2 if "ddp" in sys.argv else 1,
    callbacks=[elastic, saver],
    logger=False,
    enable_progress_bar=False,
)
resumed = "out-0/step=10.ckpt" if "resume" in sys.argv else None
loaders = DataLoader(samples, 2, shuffle=True), DataLoader(samples, 50)
trainer.fit(net := Net(), *loaders, ckpt_path=resumed)
note["last"] = net.line.weight.flatten().tolist()
Path(f"note-{elastic.worker.rank}-{elastic.worker.group_rank}.json").write_text(json.dumps(note))
Net().load_state_dict(load_file("run/model.safetensors"))
