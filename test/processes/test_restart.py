"""What a PyTorch worker finds when it comes back, and the data and schedule that its job gives."""

import copy
import shutil
import sys
from collections import Counter

import numpy as np
import pytest
from conftest import ROOT, tensors

import easgd

torch = pytest.importorskip("torch")
nn = torch.nn
from torch.utils.data import DataLoader  # noqa: E402

from easgd import _native, _saved_state  # noqa: E402
from easgd.torch import ElasticAverageOptimizer, ProgressLR  # noqa: E402

# A lone worker's clocked rounds leave its path alone.
LONE = {"algorithm": "async_diloco", "communication_period": 2, "overlap": False}


def small_net():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    net[0].bias.requires_grad = False
    return net


class Counting:
    def __init__(self, count=0):
        self.count = count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def take_step(net, optimizer):
    optimizer.zero_grad()
    (net(torch.eye(3)) - 1).square().mean().backward()
    optimizer.step()


def run(folder, steps, kind=torch.optim.Adam, **own):
    net = small_net()
    inner = kind(net.parameters(), 0.01, **own)
    with ElasticAverageOptimizer(inner, net, run_dir=folder, steps=steps, **LONE) as wrapped:
        schedule, counting = torch.optim.lr_scheduler.MultiStepLR(wrapped, [4, 14], 0.5), Counting()
        wrapped.register(schedule, mine=counting)
        while wrapped.running:
            take_step(net, wrapped)
            schedule.step()
            counting.count += 1
    assert counting.count == steps
    return net.state_dict(), inner


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad, torch.optim.NAdam])
def test_a_resumed_run_takes_the_path_of_a_whole_one(tmp_path, kind):
    run(tmp_path / "cut", 10, kind)
    torch.testing.assert_close(
        run(tmp_path / "cut", 20, kind)[0], run(tmp_path / "whole", 20, kind)[0]
    )


def test_a_stored_run_of_format_4_resumes_with_its_state_and_its_frozen_weights(tmp_path, capfd):
    shutil.copytree(ROOT / "test/fixtures/run_format_4", tmp_path / "cut")
    torch.testing.assert_close(run(tmp_path / "cut", 20)[0], run(tmp_path / "whole", 20)[0])
    assert "warning" not in capfd.readouterr().err


def test_settings_that_the_script_has_changed_win(tmp_path):
    run(tmp_path, 4)
    assert run(tmp_path, 6, eps=0.5)[1].param_groups[0]["eps"] == 0.5


def first_moves(folder, kind):
    net = small_net()
    inner = kind(net.parameters(), 0.01)
    with ElasticAverageOptimizer(inner, net, run_dir=folder, steps=500, **LONE) as wrapped:
        before = net[2].bias.item()
        take_step(net, wrapped)
        assert inner.param_groups[0]["lr"] == 0.01
        return abs(net[2].bias.item() - before)


@pytest.mark.parametrize(
    ("fault", "kind", "words", "move"),
    [
        (lambda path: path.unlink(), torch.optim.Adam, "", 0.01 / 50),
        (
            lambda path: path.write_bytes(path.read_bytes()[:-9]),
            torch.optim.Adam,
            "is damaged",
            0.01 / 50,
        ),
        (lambda path: None, torch.optim.Adagrad, "the optimizer changed", 0.01 / 3),
    ],
)
def test_an_optimizer_without_its_state_is_warmed_up(tmp_path, capfd, fault, kind, words, move):
    assert first_moves(tmp_path / "new", kind) == pytest.approx(0.01, rel=1e-3)
    run(tmp_path / "old", 8)
    fault(tmp_path / "old/optimizer/worker-0.npz")
    assert first_moves(tmp_path / "old", kind) == pytest.approx(move, rel=1e-2)
    assert words in capfd.readouterr().err


def test_a_schedule_that_would_start_over_is_warned_of(tmp_path, capfd):
    for steps in (2, 4):
        assert "starts over" not in capfd.readouterr().err
        net = small_net()
        inner = torch.optim.Adam(net.parameters())
        with ElasticAverageOptimizer(inner, net, run_dir=tmp_path, steps=steps) as wrapped:
            torch.optim.lr_scheduler.StepLR(wrapped, 1)
            while wrapped.running:
                take_step(net, wrapped)
    assert "starts over" in capfd.readouterr().err


def test_a_killed_worker_comes_back_whole(lab):
    script = f"""
        import os, signal, sys, time
        sys.path.append({str(ROOT / "test/processes")!r})
        from test_restart import *
        net = small_net()
        wrapped = ElasticAverageOptimizer(torch.optim.Adam(net.parameters()), net, steps=600)
        wrapped.register(counting := Counting())
        if wrapped.rank == 1 and os.path.exists("killed"):
            print("back", counting.count > 0, wrapped.state[net[2].bias]["step"].item() > 0)
            open("back", "w").close()
        while wrapped.running:
            take_step(net, wrapped)
            counting.count += 1
            if wrapped.rank == 1 and counting.count == 40 and not os.path.exists("killed"):
                open("killed", "w").close(); os.kill(os.getpid(), signal.SIGKILL)
            if wrapped.rank == 0 and not os.path.exists("back"):
                time.sleep(0.2)
    """
    settings = ["--set=checkpoint.every_steps=20", "--set=network.lease_seconds=2"]
    assert "back True True" in lab.script(script, *settings).finish()


def test_registered_objects_go_back_with_a_job_that_dies_whole(lab):
    script = f"""if True:
        import os, sys, time
        sys.path.append({str(ROOT / "test/processes")!r})
        from test_restart import *
        easgd._registered._SECONDS_BETWEEN_SAVES, easgd._registered._SHARE_OF_TIME = 0, 1
        net = small_net()
        options = {{"steps": int(sys.argv[1]), "run_dir": "run"}}
        wrapped = ElasticAverageOptimizer(torch.optim.SGD(net.parameters(), 0.1), net, **options)
        wrapped.register(counting := Counting())
        print("starts at", counting.count)
        while wrapped.running:
            take_step(net, wrapped)
            counting.count += 1
            if counting.count > 10 and wrapped.job_steps > 30 and sys.argv[2:]:
                os._exit(9)
            time.sleep(0.02)
    """
    lab.start(sys.executable, "-c", script, 10).finish()
    lab.start(sys.executable, "-c", script, 10_000, "dies").finish(9)
    output = lab.start(sys.executable, "-c", script, 11).finish()
    assert "starts at 10\n" in output


def test_any_plain_state_is_read_back_as_it_was(tmp_path):
    state = {
        (1, "a"): [None, True, 2**70, float("inf"), "é", b"\0", {1, 2}, np.float32(3)],
        "counts": Counter({30: 1}),
        "tensors": (
            torch.tensor(2.0),
            torch.ones(2, 0),
            torch.eye(3).bfloat16()[:, 1:],
            np.arange(3),
        ),
    }
    _saved_state.write(f"{tmp_path}/state.npz", state | {"function": print})
    assert repr(_saved_state.read(f"{tmp_path}/state.npz")) == repr(state)
    net = small_net()
    with ElasticAverageOptimizer(torch.optim.SGD(net.parameters(), 1), net) as wrapped:
        with pytest.raises(easgd.InputError, match="it has a range, which is not plain"):
            wrapped.register(Counting(range(3)))
        with pytest.raises(TypeError, match="no state_dict"):
            wrapped.register(3)


@pytest.mark.parametrize("kind", [torch.optim.Rprop, torch.optim.NAdam])
def test_an_optimizer_learns_on_after_a_divergence(kind):
    net = small_net()
    take_step(net, inner := kind(net.parameters()))
    with ElasticAverageOptimizer(inner, net, **LONE) as wrapped:
        wrapped.record_loss(float("nan"))
        take_step(net, wrapped)
        for _ in range(300):
            take_step(net, wrapped)
    assert (net(torch.eye(3)) - 1).abs().max() < 0.1  # It starts at 1.


def test_the_orders_that_checkpoints_rely_on_never_change():
    assert _native.samples_at(0, 14, 7, 1) == [4, 6, 2, 0, 1, 5, 3, 0, 1, 3, 5, 2, 4, 6]
    for count in (1, 2, 5, 64, 1000):
        assert sorted(_native.samples_at(count, 2 * count, count, 3)) == list(range(count))


@pytest.mark.parametrize("loaders", [0, 2])
def test_the_sampler_gives_each_sample_once_an_epoch_across_a_resume(tmp_path, loaders):
    read, rates = [], []
    for steps in (7, None):
        net = small_net()
        options = {
            "samples": 120,
            "batch_size": 6,
            "epochs": 2,
            "steps": steps,
            "run_dir": tmp_path,
        }
        with ElasticAverageOptimizer(
            torch.optim.SGD(net.parameters(), 0.1), net, **options
        ) as wrapped:
            schedule = ProgressLR(wrapped, lambda progress: 1 - progress)
            batches = iter(
                DataLoader(range(120), batch_sampler=wrapped.batch_sampler(2), num_workers=loaders)
            )
            for one, other in zip(batches, batches, strict=True):
                before, rate = wrapped.steps, wrapped.param_groups[0]["lr"]
                take_step(net, wrapped)
                schedule.step()
                if wrapped.steps > before:
                    read += one.tolist() + other.tolist()
                    rates.append(rate)
    assert sorted(read[:120]) == sorted(read[120:]) == list(range(120)) and read[:120] != read[120:]
    assert rates[7:] == pytest.approx([0.1 * (1 - step / 40) for step in range(7, 40)])


@pytest.mark.parametrize(
    ("batches", "words"),
    [(0, "more often than batch_sampler"), (3, "more batches than steps")],
)
def test_a_loop_that_does_not_step_on_what_it_reads_is_refused(batches, words):
    net = small_net()
    inner = torch.optim.SGD(net.parameters(), 0.1)
    with (
        pytest.raises(easgd.Error, match=words),
        ElasticAverageOptimizer(inner, net, samples=10, steps=100) as wrapped,
    ):
        sampler = iter(wrapped.batch_sampler())
        while True:
            for _ in range(batches):
                next(sampler)
            take_step(net, wrapped)


def test_frozen_weights_are_stored_once_and_the_model_is_whole(tmp_path):
    net = nn.Sequential(nn.Linear(3, 9000).requires_grad_(False), nn.Linear(9000, 1, bias=False))
    frozen = copy.deepcopy(net[0].weight)
    for steps in (6, 12):
        settings = {"checkpoint.every_steps": 2}
        inner = torch.optim.SGD(net.parameters(), 1e-4)
        with ElasticAverageOptimizer(
            inner, net, run_dir=tmp_path, steps=steps, settings=settings
        ) as wrapped:
            assert torch.equal(net[0].weight, frozen)
            while wrapped.running:
                take_step(net, wrapped)
        nn.init.zeros_(net[0].weight)
    (once,) = tmp_path.glob("checkpoints/frozen-*")
    centers = list(tmp_path.glob("checkpoints/*/center.safetensors"))
    assert len(centers) > 1 and all(set(tensors(each)) == {"1.weight"} for each in centers)
    assert set(tensors(once)) == {"0.weight", "0.bias"}
    assert np.array_equal(tensors(tmp_path / "model.safetensors")["0.weight"], frozen.numpy())


def test_a_run_stored_under_a_wrappers_names_resumes_under_the_plain_ones(tmp_path):
    stored = {"module.weight": np.full((1, 2), 5.0)}
    with easgd.Worker(stored, run_dir=tmp_path, steps=1) as worker:
        worker.step()
    net = nn.DataParallel(nn.Linear(2, 1, bias=False))
    with ElasticAverageOptimizer(
        torch.optim.SGD(net.parameters(), 1), net, run_dir=tmp_path, steps=2
    ) as wrapped:
        wrapped.step()
    assert tensors(tmp_path / "model.safetensors")["weight"].tolist() == [[5, 5]]
