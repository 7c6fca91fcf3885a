"""One worker's loop, which is the same under every method."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack

import byte_lm
import torch
from torch.nn.utils import parameters_to_vector

from easgd._optimizers import JointOptimizer
from lm.methods import METHODS, Place, Run


def make_inner(run: Run, model: byte_lm.Transformer) -> torch.optim.Optimizer:
    if run.inner == "adamw":
        return byte_lm.adamw(model.parameters(), run.rate)
    return JointOptimizer(byte_lm.muon_and_adamw(model, run.rate))


def train(
    run: Run, place: Place, rows: torch.Tensor, life: int, meet: Callable[[], object]
) -> None:
    """Saves its weights at the end, and the last rank's after each synchronization too.

    `life` counts this rank's earlier processes. `meet` waits for all the other workers.
    """
    os.environ |= {"GLOO_SOCKET_IFNAME": "wire", "RUST_LOG": "error"}
    rank = place.rank or 0
    torch.manual_seed(run.seed)
    model = byte_lm.Transformer()
    inner = make_inner(run, model)
    batches = byte_lm.batches(rows, seed=(run.seed * 100 + life) * 1000 + rank)
    step_seconds = run.step_seconds / run.speeds[rank * len(run.speeds) // run.workers]
    done_at = 0.0
    # A step then takes as long as on a device of its own, whether or not the others are blocked.
    # This hook runs before any that a method adds, so no wait for a peer hides in it.
    inner.register_step_post_hook(lambda *_: time.sleep(max(done_at - time.monotonic(), 0)))

    with ExitStack() as stack:
        member = METHODS[run.method](run, place, model, inner, stack)
        if life == 0:
            meet()
        steps, share, seen = 0, run.steps // run.workers, 0
        history = []
        began_at = time.monotonic()
        while member.running() if member.running else steps < share:
            done_at = time.monotonic() + step_seconds
            factor = byte_lm.rate_factor(member.progress() if member.progress else steps / share)
            for group in inner.param_groups:
                group["lr"] = run.rate * factor
            model.zero_grad()
            member.forward(next(batches)).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            member.step()
            steps += 1
            if run.target and rank == run.workers - 1 and member.synchronizations() > seen:
                seen = member.synchronizations()
                weights = parameters_to_vector(model.parameters()).detach()
                history.append((time.monotonic() - began_at, weights))
        seconds = time.monotonic() - began_at
        if not member.running:
            meet()  # Its peers may still need it.
    record = {
        "weights": parameters_to_vector(model.parameters()).detach(),
        "history": history,
        "seconds": seconds,
        "speed": steps * step_seconds / seconds,
        "synchronizations": member.synchronizations(),
    }
    torch.save(record, place.folder / f"{rank}.{life}.pt")
