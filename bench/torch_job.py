"""One of two PyTorch workers that train fashion_mlp to 87%. Rank 0 prints how long that took.

The clock stops for scoring, which always sees weights that have just been synchronized.
"""

import argparse
import json
import math
import socket
import time
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch_step import load, mlp, read_idx


def diloco(flags: argparse.Namespace, model: nn.Module, inner: Any, stack: ExitStack) -> None:
    import torchft
    from torchft.coordination import LighthouseServer
    from torchft.local_sgd import DiLoCo

    if flags.rank == 0:
        stack.callback(
            LighthouseServer(bind="0.0.0.0:29510", min_replicas=2, quorum_tick_ms=5).shutdown
        )
    dist.barrier()
    store = dist.TCPStore(socket.gethostname(), 0, is_master=True, wait_for_workers=False)
    stack.callback(lambda: store)
    manager = torchft.Manager(
        torchft.ProcessGroupGloo(),
        None,
        None,
        2,
        use_async_quorum=False,
        rank=0,
        world_size=1,
        store_addr=socket.gethostname(),
        store_port=store.port,
        replica_id=str(flags.rank),
        lighthouse_addr=f"http://{flags.first}:29510",
        init_sync=False,
    )
    stack.callback(manager.shutdown, wait=False)
    outer = torch.optim.SGD(model.parameters(), flags.outer_rate, flags.momentum, nesterov=True)
    stack.enter_context(
        DiLoCo(
            manager, [model], inner, outer, flags.period, pin_memory=False, use_bucketization=True
        )
    )


def seconds_to_target(flags: argparse.Namespace, stack: ExitStack) -> float:
    torch.manual_seed(flags.seed)
    model, optimizer, batch = mlp("cpu")
    for weight in model.parameters():  # As easgd starts.
        nn.init.xavier_uniform_(weight) if weight.dim() > 1 else nn.init.zeros_(weight)
    images, labels = load(False)
    test_images = read_idx("t10k-images-idx3-ubyte.gz", 16).view(-1, 784) / 255
    test_labels = read_idx("t10k-labels-idx1-ubyte.gz", 8)
    forward, averager = model, None
    if flags.method == "ddp":
        forward = nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, static_graph=True
        )
        if flags.half:
            forward.register_comm_hook(None, fp16_compress_hook)
    elif flags.method == "local_sgd":
        averager = PeriodicModelAverager(flags.period, warmup_steps=flags.period - 1)
    else:
        diloco(flags, model, optimizer, stack)

    seconds, between_scores = 0.0, flags.period * math.ceil(50 / flags.period)
    order = torch.cat([torch.randperm(len(images))[flags.rank :: 2] for _ in range(30)])
    for indices in order.split(batch * between_scores)[:-1]:
        batches = [(images[each], labels[each]) for each in indices.split(batch)]
        dist.barrier()
        start = time.perf_counter()
        for inputs, answers in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(forward(inputs), answers).backward()
            optimizer.step()
            if averager:
                averager.average_parameters(model.parameters())
        seconds += time.perf_counter() - start
        with torch.no_grad():
            accuracy = (model(test_images).argmax(1) == test_labels).float().mean().item()
        first = torch.tensor([accuracy, seconds])
        dist.broadcast(first, 0)
        if first[0] >= 0.87:
            return seconds
        if first[1] > flags.limit:
            break
    return math.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=["ddp", "local_sgd", "diloco"])
    parser.add_argument("--first", help="rank 0's address")
    parser.add_argument("--half", action="store_true")
    for name, default in {
        "rank": 0,
        "seed": 1,
        "period": 1,
        "limit": 60.0,
        "outer-rate": 0.7,
        "momentum": 0.9,
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    flags = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo", f"tcp://{flags.first}:29500", rank=flags.rank, world_size=2)
    with ExitStack() as stack:
        print(json.dumps({"seconds": seconds_to_target(flags, stack)}), flush=True)
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
