"""Rounds a replica's changes on its GPU, to the words that kernels/packing.h describes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

BLOCK = 256
BLOCKS_AT_ONCE = 1 << 14
"""Bounds the scratch memory, at about 100 MiB."""


class Run(NamedTuple):
    """One shard's part of a variable, as in easgd/sync/packed_changes.h."""

    variable: int
    begin: int
    size: int
    first_word: int


def _bits_of(floats: torch.Tensor) -> torch.Tensor:
    return floats.view(torch.int32)


def _to_four_bits(changes: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    largest = changes.abs().amax(1, keepdim=True)
    scale = ((_bits_of(largest / 7) + 0x100) & ~0xFF).view(torch.float32)
    scale = torch.where(largest < 1e-30, 0, scale) + 0 * largest
    steps = (changes * torch.where(scale > 0, 1 / scale, 0)).round()
    return _bits_of(scale), steps.int() & 15, steps * scale


def _to_two_bits(
    changes: torch.Tensor, counts: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    sizes = changes.abs()
    largest = sizes.amax(1, keepdim=True)
    threshold = 0.375 * largest
    for _ in range(2):
        is_large = sizes > threshold
        larger = is_large.sum(1, keepdim=True)
        small = (sizes * ~is_large).sum(1, keepdim=True) / (counts - larger)
        large = (sizes * is_large).sum(1, keepdim=True) / larger
        small, large = small.where(larger < counts, large), large.where(larger > 0, small)
        threshold = (small + large) / 2
    small, large = (
        torch.where(largest.isfinite(), (_bits_of(each) + 0x8000) & ~0xFFFF, 0x7FC00000)
        * ~(each < 1e-30)
        for each in (small, large)
    )
    is_large = sizes > threshold
    rounded = torch.where(is_large, large, small).view(torch.float32).copysign(changes)
    return large | small >> 16, 2 * changes.signbit().int() + is_large, rounded


def pack(
    changes: torch.Tensor, counts: torch.Tensor, bits: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row is a block of so many values, and zeros. Gives its words, and it as rounded."""
    head, codes, rounded = _to_four_bits(changes) if bits == 4 else _to_two_bits(changes, counts)
    places = torch.arange(0, 32, bits, dtype=torch.int32, device=changes.device)
    words = (codes.view(len(codes), len(places), -1) << places[:, None]).sum(1, dtype=torch.int32)
    return torch.cat([head, words], 1).view(torch.float32), rounded


class ChangePacker:
    """Keeps the GPU's own copy of the center, in whole blocks. It works on the current stream."""

    def __init__(self, bits: int, runs: Sequence[Run], staged: Sequence[torch.Tensor]) -> None:
        """`staged` has each run's part of the GPU's staging buffer."""
        self._bits, self._runs, self._staged = bits, runs, staged
        self.block_words = 1 + BLOCK * bits // 32
        counts = [min(BLOCK, run.size - at) for run in runs for at in range(0, run.size, BLOCK)]
        like = {"dtype": torch.float32, "device": staged[0].device}
        self._counts = torch.tensor(counts, **like)[:, None]
        self._base = torch.zeros(len(counts), BLOCK, **like)
        self.words = torch.zeros(len(counts) * self.block_words, **like)

    def _pairs(self, fragment: range) -> Iterator[tuple[int, torch.Tensor]]:
        """Where each run starts in the base, and its snapshot."""
        for run, staged in zip(self._runs, self._staged, strict=True):
            if run.variable in fragment:
                yield run.first_word // self.block_words * BLOCK, staged

    def _blocks_in(self, fragment: range) -> range:
        pairs = list(self._pairs(fragment))
        return range(pairs[0][0] // BLOCK, math.ceil((pairs[-1][0] + len(pairs[-1][1])) / BLOCK))

    def rebase(self) -> None:
        """To all that is staged."""
        for at, staged in self._pairs(range(self._runs[-1].variable + 1)):
            self._base.view(-1).narrow(0, at, len(staged)).copy_(staged)

    def subtract_staged(self, fragment: range) -> None:
        for at, staged in self._pairs(fragment):
            self._base.view(-1).narrow(0, at, len(staged)).sub_(staged)

    def pack(self, fragment: range) -> tuple[int, int]:
        """Gives the span of `words` that it has filled."""
        blocks = self._blocks_in(fragment)
        for first in blocks[::BLOCKS_AT_ONCE]:
            rows = slice(first, min(first + BLOCKS_AT_ONCE, blocks.stop))
            base = self._base[rows]
            snapshot = base.clone().view(-1)  # Padding then has no change.
            for at, staged in self._pairs(fragment):
                shift = at - first * BLOCK
                begin, end = max(shift, 0), min(shift + len(staged), len(snapshot))
                if begin < end:
                    snapshot[begin:end].copy_(staged[begin - shift : end - shift])
            words, rounded = pack(snapshot.view_as(base) - base, self._counts[rows], self._bits)
            self.words.view(-1, self.block_words)[rows].copy_(words)
            base.add_(rounded)
        return blocks.start * self.block_words, blocks.stop * self.block_words
