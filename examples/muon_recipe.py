"""Trains a language model on slow links: Muon inside, rounds that never block, two bits a weight.

easgd train --workers 8 -- python examples/muon_recipe.py

The text is Debian's dict-gcide. `--set train.steps=400` makes the run short.
"""

import byte_lm
import torch

import easgd
import easgd.torch

RATE = 0.01

role = easgd.role()
torch.manual_seed(role.seed)
rows, held_out = byte_lm.load_text()
model = byte_lm.Transformer()
optimizer = easgd.torch.ElasticAverageOptimizer(
    byte_lm.muon_and_adamw(model, RATE),
    model,
    algorithm="async_diloco",
    wire="int2",
    communication_period=20,
    steps=6400,
    batch_size=byte_lm.BATCH,
)

batches = byte_lm.batches(rows, seed=1000 * role.seed + role.rank + 1_000_000 * optimizer.steps)
while optimizer.running:
    # The schedule follows the whole job, so it suits a worker that is slow, late or restarted.
    for group in optimizer.param_groups:
        group["lr"] = RATE * byte_lm.rate_factor(optimizer.progress)
    optimizer.zero_grad()
    loss = model(next(batches))
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.record_loss(loss)
    optimizer.step()

optimizer.finish()
with torch.no_grad():
    optimizer.report(loss=model(held_out))
