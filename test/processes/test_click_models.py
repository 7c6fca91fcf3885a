"""The shipped click models take the same steps as the same models in PyTorch."""

import json

import numpy as np
import pytest
import yaml
from conftest import ROOT, tensors
from samples import dense
from stored_tables import id_in_column, ids_of

torch = pytest.importorskip("torch")
functional = torch.nn.functional

ROWS, STEPS = 48, 4


class Twin:
    """A model file's weights, in PyTorch."""

    def __init__(self, path):
        self.path = path
        self.weights = {
            name: torch.tensor(each.astype(float), requires_grad=True)
            for name, each in tensors(path).items()
        }

    def dense(self, name, inputs):
        return functional.linear(inputs, *(self.weights[f"{name}.{x}"] for x in ("weight", "bias")))

    def rows(self, table, ids, mixed=False):
        places = {each: place for place, each in enumerate(ids_of(self.path, table))}
        found = [
            [
                places[id_in_column(column, each) if mixed else each]
                for column, each in enumerate(row)
            ]
            for row in ids.tolist()
        ]
        return self.weights[f"{table}.weight"][torch.tensor(found)]


class Ftrl:
    """As in McMahan et al., 2013, with no penalties. PyTorch has none."""

    def __init__(self, weights, lr, initial_accumulator_value):
        ((self.weight,), self.rate) = weights, lr
        self.sums = torch.full_like(self.weight, initial_accumulator_value)
        self.linear = torch.zeros_like(self.weight)

    @torch.no_grad()
    def step(self):
        before, self.sums = self.sums, self.sums + self.weight.grad**2
        self.linear += (
            self.weight.grad - (self.sums.sqrt() - before.sqrt()) / self.rate * self.weight
        )
        self.weight.copy_(-self.linear * self.rate / self.sums.sqrt())


def optimizer_for(name, weight, config):
    section = config.get("variables", {}).get(name.split(".")[0] + ".*", config)
    rule = {"adagrad": torch.optim.Adagrad, "ftrl": Ftrl}[section["name"]]
    first = float(section.get("initial_accumulator_value", 0.1))
    return rule([weight], lr=section["learning_rate"], initial_accumulator_value=first)


def check_steps(lab, config, loss_of):
    """The data is one batch, so its order does not matter."""
    config["data"] |= {
        "train": "data.csv",
        "eval": "data.csv",
        "format": "csv",
        "normalize": "none",
    }
    config["elastic"] = {"algorithm": "downpour"}  # Its center is a lone worker's replica.
    train = {"batch_size": ROWS, "threads": 1, "deterministic": True}
    first = lab.model("first", **config | {"train": train | {"steps": 1}})
    train |= {"steps": STEPS, "init_from": str(first)}
    last = lab.model("last", "--ps=2", **config | {"train": train})

    twin, before = Twin(first), tensors(first)
    optimizers = [optimizer_for(*each, config["optimizer"]) for each in twin.weights.items()]
    for _ in range(STEPS):
        for weight in twin.weights.values():
            weight.grad = None
        loss_of(twin).backward()
        for optimizer in optimizers:
            optimizer.step()
    for name, ours in tensors(last).items():
        moved = twin.weights[name].detach().numpy() - before[name]
        assert np.abs(moved).max() > 1e-5, name
        np.testing.assert_allclose(
            ours - before[name], moved, atol=2e-3 * np.abs(moved).max(), err_msg=name
        )
    score = json.loads(lab.easgd("eval", last, "last.yaml", "--json"))
    return score, Twin(last)


def shipped(name):
    return yaml.safe_load((ROOT / "configs" / f"{name}.yaml").read_text())


def write(lab, rows):
    (lab.folder / "data.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))


def log_loss(logits, labels, weights=None):
    targets = torch.tensor(labels.astype(float))
    return functional.binary_cross_entropy_with_logits(logits.ravel(), targets, weights)


def deep_part(twin, features):
    return twin.dense("fc2", twin.dense("fc1", features).relu()).relu()


def deepfm(twin, counts, ids):
    factors = twin.rows("factors", ids, mixed=True)
    pairs = (factors @ factors.transpose(1, 2)).triu(1).sum((1, 2))
    deep = twin.dense("deep", deep_part(twin, torch.cat([counts, factors.flatten(1)], 1)))
    wide = twin.rows("wide", ids, mixed=True).sum(1) + twin.dense("linear", counts)
    return deep + wide + pairs[:, None]


def dcn_v2(twin, counts, ids):
    crossed = features = torch.cat([counts, twin.rows("factors", ids, mixed=True).flatten(1)], 1)
    for level in ("crossed.0", "crossed.1"):
        crossed = features * twin.dense(level, twin.dense(f"{level}.down", crossed)) + crossed
    return twin.dense("out", torch.cat([crossed, deep_part(twin, features)], 1))


@pytest.mark.parametrize("model", [deepfm, dcn_v2])
def test_a_model_of_clicks(lab, model):
    random = np.random.default_rng(0)
    labels, counts = random.integers(0, 2, ROWS), random.integers(0, 9, (ROWS, 13))
    ids = random.integers(0, 12, (ROWS, 26)) << 58
    write(lab, np.column_stack([labels, counts, ids]))

    def loss_of(twin):
        return log_loss(model(twin, torch.tensor(np.log1p(counts)), ids), labels)

    score, twin = check_steps(lab, shipped(f"clicks_{model.__name__}"), loss_of)
    assert score["loss"] == pytest.approx(loss_of(twin).item(), rel=1e-4)


def auc(scores, labels):
    return (scores[labels == 1, None] > scores[labels == 0]).mean()


def test_two_towers(lab):
    random = np.random.default_rng(0)
    users, labels = np.arange(ROWS) // 12, np.arange(ROWS) % 2
    films, history = np.arange(ROWS) % 13, random.integers(0, 20, (ROWS, 3))
    stars = random.integers(1, 10, (ROWS, 3))
    lists = (["|".join(map(str, row)) for row in each] for each in (history, stars))
    header = ["user", "film", "history", "stars", "liked"]
    write(lab, [header, *zip(users, films, *lists, labels, strict=True)])

    def logits(twin):
        shares = torch.tensor(stars / stars.sum(1, keepdims=True))
        taste = (twin.rows("films", history) * shares[..., None]).sum(1)
        user = torch.cat([twin.rows("users", users[:, None])[:, 0], taste], 1)
        film = twin.dense("film_tower", twin.rows("films", films[:, None])[:, 0])
        biases = twin.rows("biases", np.column_stack([users, films]), mixed=True).sum((1, 2))
        return (twin.dense("user_tower", user) * film).sum(1) + biases

    score, twin = check_steps(
        lab, shipped("films_two_tower"), lambda t: log_loss(logits(t), labels)
    )
    chances = logits(twin).sigmoid().detach().numpy()
    assert score["calibration"] == pytest.approx(chances.sum() / labels.sum(), rel=1e-4)
    by_user = [auc(chances[users == user], labels[users == user]) for user in range(4)]
    assert score["group_auc"] == pytest.approx(np.mean(by_user))


def test_sample_weights_a_second_label_and_a_bucketized_number(lab):
    random = np.random.default_rng(0)
    ages, weights = random.integers(0, 60, ROWS), random.integers(0, 4, ROWS)
    labels, spent = random.integers(0, 2, ROWS), random.normal(size=ROWS).round(2)
    cells = ["" if row % 5 == 0 else each for row, each in enumerate(spent)]
    write(lab, [["age", "w", "y", "spent"], *zip(ages, weights, labels, cells, strict=True)])
    layers = [
        {"name": "ages", "type": "embedding", "input": "age_bucketized", "dim": 4},
        dense(1, name="spending"),
        dense(1, name="out", input="ages"),
    ]
    other = {"layer": "spending", "label": "spent", "loss": "squared_error", "weight": 0.5}
    config = {
        "model": {"loss": "binary_cross_entropy", "layers": layers, "other_outputs": [other]},
        "data": {"label": "y", "weight": "w", "bucketize": {"age": [18, 30]}},
        "optimizer": {"name": "adagrad", "learning_rate": 0.1},
    }
    factors, has_spent = torch.tensor(weights), torch.arange(ROWS) % 5 != 0

    def losses(twin):
        rows = twin.rows("ages", np.digitize(ages, [18, 30])[:, None])[:, 0]
        errors = twin.dense("spending", rows)[:, 0] - torch.tensor(spent)
        return log_loss(twin.dense("out", rows), labels, factors), errors**2 * factors * has_spent

    score, twin = check_steps(lab, config, lambda t: losses(t)[0] + 0.5 * losses(t)[1].mean())
    expected = losses(twin)[1].sum() / (factors * has_spent).sum()
    assert score["spent_loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert "spent" in lab.predictions(twin.path, "data.csv")[0]
