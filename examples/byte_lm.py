"""A small transformer that predicts the next byte of Debian's dict-gcide, and its optimizers."""

import gzip
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import nn

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
CONTEXT, WIDTH, HEADS, LAYERS = 64, 64, 4, 2
BATCH = 8
HELD_OUT = 2048


def load_text() -> tuple[torch.Tensor, torch.Tensor]:
    """Shuffled rows of `CONTEXT` + 1 bytes: those to train on, and those that are held out."""
    text = gzip.decompress(DICTIONARY.read_bytes())
    text = re.sub(rb"\n +", b"\n", re.sub(rb" *\[1913 Webster\]\n", b"", text))
    whole = bytearray(text[: len(text) // (CONTEXT + 1) * (CONTEXT + 1)])
    rows = torch.frombuffer(whole, dtype=torch.uint8).view(-1, CONTEXT + 1)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return rows[HELD_OUT:], rows[:HELD_OUT]


def batches(rows: torch.Tensor, seed: int) -> Iterator[torch.Tensor]:
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield rows[torch.randint(len(rows), (BATCH,), generator=generator)]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.merge = nn.Linear(WIDTH, WIDTH, bias=False)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.narrow = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.attend(nn.functional.layer_norm(x, (WIDTH,))).unflatten(2, (3, HEADS, -1))
        mixed = nn.functional.scaled_dot_product_attention(
            *heads.permute(2, 0, 3, 1, 4), is_causal=True
        )
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.narrow(self.widen(nn.functional.layer_norm(x, (WIDTH,))).relu())


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bytes = nn.Parameter(0.05 * torch.randn(256, WIDTH))
        self.places = nn.Parameter(0.05 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """The mean loss, in nats a byte."""
        rows = rows.long()
        x = self.blocks(nn.functional.embedding(rows[:, :-1], self.bytes) + self.places)
        logits = nn.functional.layer_norm(x, (WIDTH,)) @ self.bytes.T
        return nn.functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())


class Muon(torch.optim.Optimizer):
    """Momentum, made orthogonal (Jordan et al., 2024), and scaled to the size of AdamW's steps.

    On a GPU use `torch.optim.Muon`. It multiplies in bf16, which most CPUs do ten times slower.
    """

    def __init__(self, matrices: Iterable[torch.Tensor], lr: float, momentum: float = 0.9) -> None:
        super().__init__(matrices, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            alike = defaultdict(list)
            for weight in group["params"]:
                mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
                mean.lerp_(weight.grad, 1 - group["momentum"])
                pair = (weight, weight.grad.lerp(mean, group["momentum"]))
                wide = pair if weight.size(0) <= weight.size(1) else (pair[0].T, pair[1].T)
                alike[wide[0].shape].append(wide)
            for shape, pairs in alike.items():
                moves = _orthogonalized(torch.stack([direction for _, direction in pairs]))
                for (weight, _), move in zip(pairs, moves, strict=True):
                    weight.sub_(move, alpha=0.2 * math.sqrt(shape[1]) * group["lr"])


def _orthogonalized(x: torch.Tensor) -> torch.Tensor:
    """By five Newton-Schulz iterations, of a stack of wide matrices."""
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


def adamw(weights: Iterable[torch.Tensor], rate: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(weights, rate, betas=(0.9, 0.99), weight_decay=0.01, fused=True)


def muon_and_adamw(model: Transformer, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, and AdamW for the embeddings."""
    return [Muon(model.blocks.parameters(), rate), adamw([model.bytes, model.places], rate)]


def rate_factor(progress: float) -> float:
    """A warm-up over the first twentieth of the run, and a straight decay over the last half."""
    return max(min(20 * progress + 0.02, 1, 2 * (1 - progress)), 0)
