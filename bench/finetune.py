"""Fine-tunes distilgpt2: the memory of a full fine-tune, and the bytes of LoRA, beside the targets.

It downloads the model, and needs root for a network namespace. It exits 1 if a target is missed.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from racing import at_most, show
from testbed import ip

NAME = "distilbert/distilgpt2"
REPEATS = 3
LORA = Path(__file__).parents[1] / "examples/trainer_lora.py"


def fine_tune(is_worker: bool) -> None:
    import torch
    from transformers import AutoModelForCausalLM

    import easgd.torch

    model = AutoModelForCausalLM.from_pretrained(NAME).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    if is_worker:
        optimizer = easgd.torch.ElasticAverageOptimizer(optimizer, model, communication_period=2)
    for _ in range(6):
        batch = torch.randint(50000, (2, 64))
        optimizer.zero_grad()
        model(batch, labels=batch).loss.backward()
        optimizer.step()
    if is_worker:
        optimizer.finish()
    print(*(line for line in Path("/proc/self/status").read_text().split("\n") if "HWM" in line))


def peaks(command: list[str]) -> dict[str, float]:
    """In MiB, by the name that the launcher gives each process."""
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return {name: int(kib) / 1024 for name, kib in re.findall(r"(\S*?):? ?VmHWM:\s*(\d+)", output)}


def memory(easgd: str) -> list[bool]:
    own = [sys.executable, __file__]
    samples: dict[str, list[float]] = {"plain PyTorch": [], "the chief": [], "another worker": []}
    for _ in range(REPEATS):
        with tempfile.TemporaryDirectory() as folder:
            found = peaks([*own, "plain"])
            found |= peaks([easgd, "train", f"--run-dir={folder}", "--", *own, "worker"])
        for values, name in zip(samples.values(), ("", "worker-0", "worker-1"), strict=True):
            values.append(found[name])
    plain, *ours = show("Peak resident memory of a full fine-tune", samples, "MiB").values()
    return [at_most(max(ours) / plain, "plain PyTorch's memory", 1.25)]


def traffic(easgd: str) -> list[bool]:
    """The model is in the cache by now, and the namespace reaches nothing else."""
    namespace = f"easgd-{os.getpid()}"
    settings = ["--set=train.steps=8", "--set=network.shared_memory=false"]
    ip(f"netns add {namespace}")
    try:
        ip(f"-n {namespace} link set lo up")
        with tempfile.TemporaryDirectory() as folder:
            train = [easgd, "train", f"--run-dir={folder}", *settings, "--", sys.executable, LORA]
            subprocess.run(
                ["ip", "netns", "exec", namespace, "env", "HF_HUB_OFFLINE=1", *map(str, train)],
                check=True,
                capture_output=True,
            )
            reported = json.loads(Path(folder, "summary.json").read_text())["wire_bytes"]
        (link,) = json.loads(
            subprocess.check_output(["ip", "-n", namespace, "-j", "-s", "link", "show", "lo"])
        )
    finally:
        ip(f"netns delete {namespace}")
    counted = link["stats64"]["rx"]["bytes"]
    both = {"by the kernel's count": [counted / 1e6], "as reported": [reported / 1e6]}
    show("All traffic of 8 steps of LoRA on 2 workers", both, "MB")
    return [at_most(max(counted / reported, reported / counted), "the other count", 1.1)]


def main() -> int:
    if sys.argv[1] in ("plain", "worker"):
        fine_tune(sys.argv[1] == "worker")
        return 0
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(NAME)
    easgd = str(Path(sys.argv[1], "easgd").resolve())
    return 0 if all(memory(easgd) + traffic(easgd)) else 1


if __name__ == "__main__":
    sys.exit(main())
