"""The PyTorch wrapper."""

import copy
import os
import signal
import sys

import pytest
from conftest import ROOT, tensors, wait_for

import easgd

torch = pytest.importorskip("torch")
nn = torch.nn
from easgd.torch import ElasticAverageOptimizer  # noqa: E402

BLOCKING = {"communication_period": 3, "moving_rate": 0.25, "overlap": False}


def small_net():
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.Flatten(),
        nn.Linear(16, 16),
        nn.Tanh(),
        nn.Linear(16, 16),
    )
    net[5].weight = net[3].weight
    net[0].bias.requires_grad = False
    return net.to(memory_format=torch.channels_last)


def train_step(net, optimizer, seed):
    inputs = torch.randn(8, 2, 4, 4, generator=torch.Generator().manual_seed(seed))
    optimizer.zero_grad()
    net(inputs).square().mean().backward()
    nn.utils.clip_grad_norm_(net.parameters(), 0.1)
    optimizer.step()


def grouped(net):
    rest = [each for name, each in net.named_parameters() if not name.startswith("0.")]
    return torch.optim.Adagrad([{"params": net[0].parameters(), "lr": 0.02}, {"params": rest}], 0.1)


def floats(net):
    found = dict(net.named_parameters()) | dict(net.named_buffers())
    return {name: each.detach() for name, each in found.items() if each.is_floating_point()}


def exchange(net, center):
    for name, values in floats(net).items():
        pull = 0.25 * (values - center[name])
        center[name] += pull
        values -= pull


@pytest.mark.filterwarnings("error:.*lr_scheduler")
def test_it_matches_easgd_written_in_pytorch_step_for_step():
    ours, theirs = small_net(), small_net()
    center = copy.deepcopy(floats(theirs))
    with ElasticAverageOptimizer(grouped(ours), ours, **BLOCKING) as wrapped:
        pairs = [(ours, wrapped), (theirs, grouped(theirs))]
        schedules = [torch.optim.lr_scheduler.StepLR(each, 5, 0.5) for _, each in pairs]
        for step in range(1, 22):
            for (net, optimizer), schedule in zip(pairs, schedules, strict=True):
                train_step(net, optimizer, step)
                schedule.step()
            if step % 3 == 0:
                exchange(theirs, center)
            if step == 10:
                wrapped.load_state_dict(copy.deepcopy(wrapped.state_dict()))
            with wrapped.center():
                torch.testing.assert_close(floats(ours), center)
            torch.testing.assert_close(floats(ours), floats(theirs))
        assert (
            isinstance(wrapped, torch.optim.Optimizer) and wrapped.param_groups[1]["lr"] == 0.1 / 16
        )
    torch.testing.assert_close(floats(ours), center)
    assert ours[0].weight.is_contiguous(memory_format=torch.channels_last)
    wrapped.load_center(theirs)
    torch.testing.assert_close(floats(theirs), center)


def test_two_workers_match_it_too(lab):
    lab.script(
        f"""
        import sys, easgd
        sys.path.append({os.path.dirname(__file__)!r})
        from test_torch import *
        net = small_net()
        wrapped = ElasticAverageOptimizer(grouped(net), net, **BLOCKING)
        while wrapped.running:
            train_step(net, wrapped, 100 * wrapped.rank + wrapped.steps)
        """,
        "--ps=2",
        "--set=train={steps: 24, deterministic: true}",
    ).finish()
    nets = [small_net(), small_net()]
    optimizers, center = [grouped(net) for net in nets], copy.deepcopy(floats(nets[0]))
    for step in range(12):
        for rank, net in enumerate(nets):
            train_step(net, optimizers[rank], 100 * rank + step)
            if step % 3 == 2:
                exchange(net, center)
    saved = {
        name: torch.tensor(each)
        for name, each in tensors(lab.run_dir / "model.safetensors").items()
    }
    torch.testing.assert_close(saved, center | {"5.weight": center["3.weight"]}, check_stride=False)


def test_pulls_too_small_for_bf16_are_not_lost():
    net = nn.Linear(1, 1, bias=False).to(torch.bfloat16)
    nn.init.ones_(net.weight)
    options = {"communication_period": 1, "moving_rate": 0.001, "overlap": False}
    with ElasticAverageOptimizer(torch.optim.SGD(net.parameters(), 1), net, **options) as wrapped:
        nn.init.constant_(net.weight, 2)
        for _ in range(300):
            wrapped.step()
        assert net.weight.item() == pytest.approx(1.5 + 0.5 * 0.998**300, abs=0.005)


def test_autocast_and_closures():
    net = nn.Linear(4, 1)

    def closure():
        wrapped.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = (net(torch.eye(4)).float() - 1).square().mean()
        loss.backward()
        wrapped.record_loss(loss)
        return loss

    with ElasticAverageOptimizer(torch.optim.SGD(net.parameters(), 0.3), net) as wrapped:
        assert [wrapped.step(closure).item() for _ in range(200)][-1] < 1e-3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda net: net.double(), "moved, cast or replaced"),
        (lambda net: setattr(net[3], "bias", nn.Parameter(torch.zeros(16))), "3.bias was moved"),
        (lambda net: net[0].bias.requires_grad_(), "trade_frozen=True"),
    ],
)
def test_a_model_that_changes_after_wrapping_is_refused(change, words):
    net = small_net()
    with (
        pytest.raises(easgd.Error, match=words),
        ElasticAverageOptimizer(grouped(net), net, communication_period=1) as wrapped,
    ):
        change(net)
        wrapped.step()


def test_what_cannot_be_exchanged_is_refused():
    sharded, stranger = nn.Linear(2, 2), nn.Linear(2, 2)
    sharded.weight._fsdp_flattened = True
    for net, parameters, words in [
        (sharded, sharded.parameters(), "weight is sharded"),
        (nn.LazyLinear(2), stranger.parameters(), "no values yet"),
        (nn.Linear(2, 2), stranger.parameters(), "the model lacks"),
    ]:
        with pytest.raises(easgd.InputError, match=words):
            ElasticAverageOptimizer(torch.optim.SGD(parameters, 1), net)


def split(net):
    hidden = list(net[3].parameters())
    rest = [each for each in net.parameters() if all(each is not own for own in hidden)]
    return [torch.optim.SGD(hidden, 0.1, momentum=0.9), torch.optim.AdamW(rest, 0.01)]


@pytest.mark.filterwarnings("error:.*lr_scheduler")
def test_a_list_of_optimizers_steps_as_one_in_fragments():
    """A lone worker's clocked rounds leave its path alone."""
    ours, theirs = small_net(), small_net()
    options = {"algorithm": "async_diloco", "communication_period": 2, "steps": 20}
    with ElasticAverageOptimizer(
        parts := split(ours), ours, overlap=False, settings={"elastic.fragments": 2}, **options
    ) as wrapped:
        plain = split(theirs)
        schedules = [torch.optim.lr_scheduler.StepLR(each, 5, 0.5) for each in (wrapped, *plain)]
        for step in range(20):
            assert wrapped.progress == pytest.approx(step / 20)
            for net, optimizers in ((ours, [wrapped]), (theirs, plain)):
                net.zero_grad()
                net.eval()(torch.arange(32.0).view(1, 2, 4, 4) / 32).square().mean().backward()
                for optimizer in optimizers:
                    optimizer.step()
            for schedule in schedules:
                schedule.step()
            if step == 2:
                parts[0].load_state_dict(copy.deepcopy(parts[0].state_dict()))
            if step == 7:
                wrapped.load_state_dict(copy.deepcopy(wrapped.state_dict()))
        assert wrapped.exchanges > 1
        assert len(wrapped.state) == sum(len(each.state) for each in plain)
    torch.testing.assert_close(floats(ours), floats(theirs), rtol=0, atol=1e-4)


def test_a_list_refuses_what_it_cannot_tell_apart():
    net = small_net()
    with pytest.raises(easgd.InputError, match="same parameter"):
        ElasticAverageOptimizer([grouped(net), grouped(net)], net)
    with pytest.raises(TypeError, match="write ElasticAverageOptimizer"):
        ElasticAverageOptimizer([], net)
    with ElasticAverageOptimizer(split(net), net) as wrapped:
        with pytest.raises(easgd.InputError, match="which of them"):
            wrapped.add_param_group({"params": [net[0].bias]})
        with pytest.raises(easgd.InputError, match="not the state of a list of 2"):
            wrapped.load_state_dict(grouped(net).state_dict())


def test_stepping_only_the_inner_optimizer_is_refused():
    net = small_net()
    with (
        pytest.raises(easgd.Error, match="has seen no step"),
        ElasticAverageOptimizer(inner := grouped(net), net),
    ):
        train_step(net, inner, 0)


def test_a_gans_optimizers_take_turns():
    """The wrapped one steps between the other's forward and backward passes."""
    maker, judge = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), nn.Linear(2, 1)
    other, inner = (torch.optim.Adam(each.parameters()) for each in (maker, judge))
    options = {"communication_period": 1, "overlap": False}
    with ElasticAverageOptimizer(inner, nn.ModuleList([maker, judge]), **options) as wrapped:
        wrapped.register(other)
        for _ in range(3):
            fake = maker(torch.eye(2))
            judge(fake.detach()).sum().backward()
            wrapped.step()
            judge(fake).sum().backward()
            other.step()
    assert wrapped.exchanges == 3


def test_quantizers_masks_and_expanded_buffers_stay_local_and_are_saved(tmp_path):
    net = nn.Sequential(nn.Linear(2, 3))
    net.qconfig = torch.ao.quantization.get_default_qat_qconfig("fbgemm")
    torch.ao.quantization.prepare_qat(net, inplace=True)
    net.register_buffer("mask", torch.tensor([0, -torch.inf]))
    net.register_buffer("expanded", torch.ones(1).expand(4))
    inner = torch.optim.SGD(net.parameters(), 0.1)
    with ElasticAverageOptimizer(inner, net, run_dir=tmp_path, **BLOCKING) as wrapped:
        for _ in range(4):
            net(torch.eye(2)).sum().backward()
            wrapped.step()
    saved, own = tensors(tmp_path / "model.safetensors"), net.state_dict()
    assert set(saved) == {name for name in own if own[name].dtype == torch.float32}
    assert all(own[name].tolist() == saved[name].tolist() for name in saved)


@pytest.mark.skipif("EASGD_SLOW" not in os.environ, reason="takes a minute; set EASGD_SLOW")
def test_the_example_outlives_a_server(lab):
    example = ROOT / "examples" / "torch_fashion.py"
    job = lab.start("easgd", "train", "--ps=2", "--run-dir=run", "--", sys.executable, example)
    lab.wait_until_training()
    wait_for(lambda: lab.metrics("train") and lab.metrics("train")[-1]["steps"] > 2000)
    os.kill(job.child("easgd-ps", 1), signal.SIGKILL)
    assert "restarting it" in job.finish()
    print(lab.summary()["eval"])
    assert lab.summary()["eval"]["accuracy"] > 0.87
