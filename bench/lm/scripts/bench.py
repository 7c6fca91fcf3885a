"""What the scripts share: the model, the pace of a step, and the environment of a launcher."""

import difflib
import importlib
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import byte_lm
import torch

from lm import methods, trainer
from lm.methods import Place, Run


@dataclass
class Bench:
    run: Run
    place: Place
    rows: torch.Tensor
    life: int
    meet: Callable[[], object]

    @property
    def address(self) -> str:
        return self.place.addresses[self.place.rank or 0]

    def model_and_optimizer(self) -> tuple[byte_lm.Transformer, torch.optim.Optimizer]:
        torch.manual_seed(self.run.seed)
        model = byte_lm.Transformer()
        optimizer = trainer.make_inner(self.run, model)
        began_at = 0.0

        def begin(*_: object) -> None:
            nonlocal began_at
            began_at = time.monotonic()

        model.register_forward_pre_hook(begin)
        optimizer.register_step_post_hook(
            lambda *_: time.sleep(max(began_at + self.run.step_seconds - time.monotonic(), 0))
        )
        return model, optimizer

    @contextmanager
    def timed(self, model: torch.nn.Module) -> Iterator[None]:
        if self.life == 0:
            self.meet()
        began_at = time.monotonic()
        yield
        seconds = time.monotonic() - began_at
        record = {
            "weights": torch.nn.utils.parameters_to_vector(model.parameters()).detach(),
            "history": [],
            "seconds": seconds,
            "speed": self.run.steps * self.run.step_seconds / self.run.workers / seconds,
            "synchronizations": 0,
        }
        torch.save(record, self.place.folder / f"{self.place.rank}.{self.life}.pt")


def train(
    run: Run, place: Place, rows: torch.Tensor, life: int, meet: Callable[[], object]
) -> None:
    """Runs `run.script`, with what torchrun or `easgd train` would have put in its environment."""
    bench = Bench(run, place, rows, life, meet)
    os.environ |= {"GLOO_SOCKET_IFNAME": "wire", "RUST_LOG": "error"}
    if run.method == "torchft":
        store = torch.distributed.TCPStore(bench.address, 0, is_master=True, wait_for_workers=False)
        os.environ |= {
            "RANK": "0",
            "WORLD_SIZE": "1",
            "MASTER_ADDR": bench.address,
            "MASTER_PORT": str(store.port),
            "TORCHFT_LIGHTHOUSE": f"http://{place.addresses[-1]}:29510",
        }
    else:
        task = {"type": "chief" if place.rank is None else "worker", "index": place.rank or 0}
        cluster = methods.job_config(run, place)["cluster"]
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
        os.environ["EASGD_CONFIG"] = str(place.folder / "job.json")
    importlib.import_module(f"lm.scripts.{run.script}").train(bench)


def lines_changed(script: str) -> int:
    """Those that are new or differ, against the plain script."""
    plain, own = (
        Path(__file__).with_name(f"{name}.py").read_text().splitlines()
        for name in ("plain", script)
    )
    return sum(line.startswith("+ ") for line in difflib.ndiff(plain, own))
