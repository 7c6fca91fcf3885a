"""easgd.torch.EmbeddingBag, against PyTorch's own."""

import copy
import json
import sys
import textwrap

import pytest
from conftest import free_addresses, wait_for
from stored_tables import rows_of

import easgd

torch = pytest.importorskip("torch")
nn = torch.nn
from easgd.torch import ElasticAverageOptimizer, EmbeddingBag, load_tables  # noqa: E402

ADAGRAD = {"name": "adagrad", "learning_rate": 0.3, "initial_accumulator_value": 0.1}
SPREAD = -(2**59)  # Ids use all 64 bits.


class Net(nn.Module):
    def __init__(self, bag):
        super().__init__()
        torch.manual_seed(0)
        self.bag, self.out = bag, nn.Linear(3, 1)

    def forward(self, ids):
        return self.out(self.bag(ids) + self.bag(ids[:, :1]))


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_it_takes_pytorchs_steps_and_is_read_back_from_the_model_file(tmp_path, mode):
    ours = Net(EmbeddingBag(3, ADAGRAD, mode=mode, init_stddev=0))
    theirs = Net(nn.EmbeddingBag(12, 3, mode=mode, _weight=torch.zeros(12, 3)))
    inner, plain = (torch.optim.SGD(each.out.parameters(), 0.1) for each in (ours, theirs))
    rows = torch.optim.Adagrad(theirs.bag.parameters(), 0.3, initial_accumulator_value=0.1)
    optimizer = ElasticAverageOptimizer(inner, ours, steps=8, run_dir=tmp_path / "run")
    for _ in range(8):
        ids = torch.randint(10, (6, 4))
        for net, given, steppers in (
            (ours, ids * SPREAD, [optimizer]),
            (theirs, ids, [plain, rows]),
        ):
            for each in steppers:
                each.zero_grad()
            net(given).square().mean().backward()
            for each in steppers:
                each.step()
    optimizer.finish()

    model = tmp_path / "run" / "model.safetensors"
    assert len(rows_of(model, "bag")) == 10
    served = copy.deepcopy(ours).eval()
    load_tables(served, model)
    every = torch.arange(12)[:, None]  # Two of them were never trained.
    assert theirs.bag.weight[:10].abs().min() > 1e-4
    torch.testing.assert_close(served.bag(every * SPREAD), theirs.bag(every), atol=1e-5, rtol=1e-4)


def test_workers_share_rows_that_they_prefetch(lab):
    script = """
        import torch, easgd.torch
        model = torch.nn.Sequential(
            easgd.torch.EmbeddingBag(4, {"name": "adagrad", "learning_rate": 1}),
            torch.nn.Linear(4, 1),
        )
        inner = torch.optim.SGD(model.parameters(), 0.1)
        optimizer = easgd.torch.ElasticAverageOptimizer(inner, model, steps=400)
        coming = torch.randint(50, (16, 1))
        while optimizer.running:
            ids, coming = coming, torch.randint(50, (16, 1))
            model[0].prefetch(coming)
            optimizer.zero_grad()
            (model(ids) - ids % 2).square().mean().backward()
            optimizer.step()
        every = torch.arange(50)[:, None]
        with optimizer.center():
            assert (model.eval()(every).round() == every % 2).all()
    """
    lab.script(script, "--workers=2", "--ps=2").finish()
    assert sum(each["rows"] for each in lab.summary()["shards"]) == 50


def moves_of_a_row(tmp_path, act):
    """How far one row goes in each step that `act` sets up, where the gradient for it is 1."""
    bag = EmbeddingBag(3, {"name": "sgd", "learning_rate": 1}, init_stddev=0)
    net, one = Net(bag), torch.tensor([[7]])
    inner = torch.optim.SGD(net.parameters(), 0.5, momentum=0.1)
    optimizer = ElasticAverageOptimizer(inner, net, steps=7, run_dir=tmp_path / "run")
    moves = []
    for _ in act(net, optimizer):
        before = bag(one)[0, 0].item()
        (bag(one).sum() + net.out.bias.sum()).backward()
        optimizer.step()
        moves.append(before - bag(one)[0, 0].item())
    optimizer.finish()
    return moves


def test_rows_follow_the_models_rate_and_its_freezing_and_zeroing(tmp_path):
    def act(net, optimizer):
        optimizer.param_groups[0]["lr"] = 0.125
        yield
        net(torch.tensor([[7]])).sum().backward()
        net.zero_grad()
        yield
        net.requires_grad_(False).out.requires_grad_()
        yield
        net.requires_grad_()
        torch.optim.lr_scheduler.OneCycleLR(optimizer, 2, total_steps=10, div_factor=10)
        yield

    assert moves_of_a_row(tmp_path, act) == pytest.approx([0.25, 0.25, 0, 0.1])


def test_a_worker_that_scores_the_center_outlives_its_only_server(lab):
    (lab.folder / "script.py").write_text(
        textwrap.dedent("""
            import os, time, torch, easgd.torch
            bag = easgd.torch.EmbeddingBag(2, {"name": "sgd", "learning_rate": 0.01})
            model, one = torch.nn.Sequential(bag, torch.nn.Linear(2, 1)), torch.tensor([[7]])
            inner = torch.optim.SGD(model.parameters(), 0.1)
            optimizer = easgd.torch.ElasticAverageOptimizer(inner, model, steps=40, run_dir="run")
            while optimizer.running:
                optimizer.zero_grad()
                model(one).square().sum().backward()
                optimizer.step()
                if not os.path.exists("go on"):
                    with optimizer.center():
                        print("scoring", flush=True)
                        while not os.path.exists("go on"):
                            time.sleep(0.02)
                        model(one)
        """)
    )
    cluster = {"ps": free_addresses(1), "worker": ["w:1"]}

    def start(job, *command):
        place = {"cluster": cluster, "task": {"type": job, "index": 0}}
        return lab.start(*command, env={"TF_CONFIG": json.dumps(place)})

    server, worker = start("ps", "easgd-ps"), start("worker", sys.executable, "script.py")
    wait_for(lambda: "scoring" in worker.output)
    server.popen.kill()
    server.popen.wait()
    start("ps", "easgd-ps")
    (lab.folder / "go on").touch()
    worker.finish()
    assert lab.summary()["steps"] == 40


def test_misuse_is_named():
    with pytest.raises(TypeError, match="no number of rows"):
        EmbeddingBag(1000, 16)
    with pytest.raises(easgd.InputError, match="lazy"):
        EmbeddingBag(4, {"name": "adam"})
    with pytest.raises(easgd.Error, match="has no rows"):
        EmbeddingBag(4, ADAGRAD)(torch.zeros(1, 1, dtype=torch.int64))
