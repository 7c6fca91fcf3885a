"""Fine-tunes distilgpt2 on a text file, or else on Python's own reference manual.

easgd train --workers 2 --set script.text=book.txt -- python examples/finetune_gpt2.py
"""

from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import easgd
import easgd.torch

NAME = "distilbert/distilgpt2"
LENGTH, BATCH = 64, 4

role = easgd.role()
torch.manual_seed(role.seed + role.rank)
device = f"cuda:{role.rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu"
# Several of the manual's topics repeat a paragraph, which must not be in both parts.
manual = "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
text = Path(role.script["text"]).read_text() if "text" in role.script else manual
tokens = torch.tensor(AutoTokenizer.from_pretrained(NAME)(text, verbose=False).input_ids)
passages = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH).to(device)
training, held_out = passages[:-24], passages[-24:]

model = AutoModelForCausalLM.from_pretrained(NAME).to(device)
optimizer = easgd.torch.ElasticAverageOptimizer(
    torch.optim.AdamW(model.parameters(), lr=role.script.get("learning_rate", 1e-4)),
    model,
    communication_period=4,
    steps=40,
    batch_size=BATCH,
)


def report() -> None:
    if role.rank != 0:
        return
    with optimizer.center(), torch.no_grad():
        losses = [model.eval()(batch, labels=batch).loss for batch in held_out.split(BATCH)]
    optimizer.report(loss=sum(losses) / len(losses))


report()
while optimizer.running:
    batch = training[torch.randint(len(training), (BATCH,))]
    optimizer.zero_grad()
    loss = model.train()(batch, labels=batch).loss
    loss.backward()
    optimizer.record_loss(loss)
    optimizer.step()

optimizer.finish()
report()
if optimizer.is_chief and role.run_dir:
    model.save_pretrained(Path(role.run_dir) / "pretrained")
