"""Trains a PyTorch net on Fashion-MNIST, from Debian's dataset-fashion-mnist.

easgd train --ps 2 --workers 2 -- python examples/torch_fashion.py
"""

import fashion
import torch
from torch import nn

import easgd
import easgd.torch

EPOCHS = 15
BATCH = 128

role = easgd.role()
torch.manual_seed(role.seed + role.rank)
images, labels = map(torch.from_numpy, fashion.load("train"))
test_images, test_labels = map(torch.from_numpy, fashion.load("t10k"))

model = nn.Sequential(
    nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
)
rate = role.script.get("learning_rate", 0.02)
optimizer = easgd.torch.ElasticAverageOptimizer(
    torch.optim.Adagrad(model.parameters(), lr=rate, initial_accumulator_value=1e-4),
    model,
    communication_period=10,
    # The budget is for all workers together, so one that is slow or restarted holds nobody up.
    steps=EPOCHS * len(images) // BATCH,
    batch_size=BATCH,
)


def report() -> None:
    with optimizer.center(), torch.no_grad():
        logits = model(test_images)
    accuracy = (logits.argmax(1) == test_labels).float().mean()
    optimizer.report(loss=nn.functional.cross_entropy(logits, test_labels), accuracy=accuracy)


while optimizer.running:
    batch = torch.randint(len(images), (BATCH,))
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
    loss.backward()
    optimizer.record_loss(loss)
    optimizer.step()
    if role.rank == 0 and optimizer.steps % 250 == 0:
        report()

optimizer.finish()
report()
