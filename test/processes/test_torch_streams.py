"""The PyTorch wrapper's lines for GPUs, against fake streams."""

import contextlib
import gc
import json
import math
import mmap

import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
import fake_streams  # noqa: E402
from fake_streams import fake_gpu  # noqa: E402

from easgd import _cuda, _packing  # noqa: E402
from easgd.torch import ElasticAverageOptimizer  # noqa: E402

# With overlap, only a deterministic run fixes the step at which a reply is applied.
OVERLAPPED = {"communication_period": 4, "settings": {"train.deterministic": True}, "steps": 21}
BLOCKING = {"communication_period": 3, "overlap": False, "steps": 21}
BOTH_SCHEDULES = pytest.mark.parametrize("side_is_eager", [False, True])


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(_cuda, "CHUNK_FLOATS", 20)


def small_net(dtype=torch.float32):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(5, 9), nn.Linear(9, 9), nn.Tanh(), nn.Linear(9, 3)).to(dtype)
    net[1].weight.requires_grad = False
    return net


def wrap(net, **options):
    return ElasticAverageOptimizer(torch.optim.SGD(net.parameters(), 0.1), net, **options)


def take_step(net, wrapped, factor=1.0):
    wrapped.zero_grad()
    loss = factor * (net(torch.eye(5).to(net[0].weight.dtype)) - 1).square().mean()
    loss.backward()
    wrapped.record_loss(loss)
    wrapped.step()


def trained(where, dtype, options):
    net = small_net(dtype)
    with where, wrap(net, **options) as wrapped:
        while wrapped.running:
            take_step(net, wrapped)
    return net.state_dict()


@BOTH_SCHEDULES
@pytest.mark.parametrize("options", [OVERLAPPED, BLOCKING])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_gpu_gives_the_bits_of_the_cpu(dtype, options, side_is_eager):
    on_cpu = trained(contextlib.nullcontext(), dtype, options)
    on_gpu = trained(fake_gpu(side_is_eager), dtype, options)
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0, atol=0)
    assert not torch.equal(on_cpu["0.weight"], small_net(dtype)[0].weight)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "side_is_eager"),
    [
        (fake_streams.Stream, "wait_event", lambda *_: None, True),
        (_cuda.SideStream, "arrived", lambda *_: True, False),
    ],
)
def test_a_missing_wait_would_show(monkeypatch, owner, name, fault, side_is_eager):
    on_cpu = trained(contextlib.nullcontext(), torch.float32, OVERLAPPED)
    monkeypatch.setattr(owner, name, fault)
    on_gpu = trained(fake_gpu(side_is_eager), torch.float32, OVERLAPPED)
    assert not torch.equal(on_gpu["0.weight"], on_cpu["0.weight"])


def test_steps_neither_wait_nor_copy_on_their_own_stream():
    net = small_net()
    with fake_gpu() as gpu, wrap(net, communication_period="auto") as wrapped:
        gpu.host_waits, gpu.copies = 0, []
        while wrapped.exchanges < 3:
            take_step(net, wrapped)
        assert gpu.host_waits == 0
        assert all(is_beside for is_beside, _ in gpu.copies)
        assert max(size for _, size in gpu.copies) == 4 * _cuda.CHUNK_FLOATS


@pytest.mark.parametrize("default", [torch.float32, torch.float64])
def test_only_what_is_exchanged_is_pinned_and_only_while_in_use(default):
    net = nn.Sequential(nn.Linear(4, 1000), nn.Linear(1000, 1000, bias=False), nn.Linear(1000, 1))
    net[1].weight.requires_grad = False
    torch.set_default_dtype(default)
    try:
        with fake_gpu() as gpu, wrap(net, communication_period=1) as wrapped:
            wrapped.step()
            assert 4 * 6001 <= sum(gpu.pinned.values()) <= 4 * 6001 + 4 * mmap.PAGESIZE
        del wrapped
        gc.collect()
        assert not gpu.pinned
    finally:
        torch.set_default_dtype(torch.float32)


def last_training_figures(run_dir):
    lines = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == "train"][-1]


@BOTH_SCHEDULES
def test_every_loss_is_read_in_the_end(tmp_path, side_is_eager):
    once = {"metrics.summary_every_seconds": 1000}
    with (
        fake_gpu(side_is_eager),
        wrap(small_net(), run_dir=str(tmp_path), settings=once) as wrapped,
    ):
        loss = torch.zeros(1)  # One tensor for all steps, as under a CUDA graph.
        for _ in range(9):
            wrapped.record_loss(loss.add_(1), 0.25)
            wrapped.step()
    figures = last_training_figures(tmp_path)
    assert (figures["loss"], figures["accuracy"]) == pytest.approx((5, 0.25))


def test_a_late_loss_that_is_not_finite_restarts_the_worker_once(tmp_path, monkeypatch):
    monkeypatch.setattr(_cuda, "_SECONDS_BETWEEN_READS", 0)
    net = small_net()
    with fake_gpu(), wrap(net, communication_period=1000, run_dir=str(tmp_path)) as wrapped:
        for step in range(20):
            take_step(net, wrapped, math.nan if step == 5 else 1)
    assert json.loads((tmp_path / "summary.json").read_text())["workers"][0]["reseeds"] == 1
    assert net[0].weight.isfinite().all()


def test_stall_is_timed_on_the_gpu(tmp_path):
    net = small_net()
    with fake_gpu() as gpu, wrap(net, run_dir=str(tmp_path), **BLOCKING) as wrapped:
        while wrapped.running:
            take_step(net, wrapped)
    # The host has waited for every exchange, but this GPU's events say that it never ran dry.
    assert gpu.host_waits >= 14
    assert json.loads((tmp_path / "summary.json").read_text())["workers"][0]["stall_fraction"] == 0


@BOTH_SCHEDULES
@pytest.mark.parametrize("wire", ["int4", "int2"])
def test_a_gpu_rounds_its_own_changes(monkeypatch, wire, side_is_eager):
    """A lone worker's rounds leave its path alone, so any fault in its words or base would show."""
    monkeypatch.setattr(_packing, "BLOCKS_AT_ONCE", 2)

    def center_after(where, **options):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(5, 200), nn.BatchNorm1d(200), nn.Tanh(), nn.Linear(200, 3))
        fragments = {"elastic.fragments": 2}
        options |= {"communication_period": 2, "overlap": False, "steps": 13, "settings": fragments}
        with where, wrap(net, algorithm="async_diloco", **options) as wrapped:
            while wrapped.running:
                take_step(net, wrapped, 0.1)
        return dict(net.named_parameters())

    exact = center_after(contextlib.nullcontext())
    packed = []
    pack = _packing.pack
    monkeypatch.setattr(_packing, "pack", lambda *given: packed.append(1) or pack(*given))
    rounded = center_after(fake_gpu(side_is_eager), wire=wire)
    assert packed
    torch.testing.assert_close(rounded, exact, rtol=0, atol=2e-4)


def test_a_gpus_base_follows_the_center():
    net = small_net()
    halved = {"elastic.outer_learning_rate": 0.5}
    options = {"algorithm": "async_diloco", "wire": "int2", "overlap": False, "settings": halved}
    with fake_gpu(), wrap(net, communication_period=2, **options) as wrapped:
        while wrapped.exchanges < 3:
            take_step(net, wrapped)
        base = wrapped._tensors._packer._base[0, :45].clone()
        with wrapped.center():
            torch.testing.assert_close(base, net[0].weight.flatten(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("bits", [4, 2])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_packing_on_a_gpu_hides_no_bad_value(bits, bad):
    changes = torch.ones(1, 256)
    changes[0, 9] = bad
    words, _ = _packing.pack(changes, torch.tensor([[256.0]]), bits)
    assert not words[0, 0].isfinite()
