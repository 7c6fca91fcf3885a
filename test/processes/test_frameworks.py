"""Hugging Face's Trainer, Lightning and Accelerate, each as a job's workers."""

from collections import Counter

import pytest
from conftest import FRAMEWORKS, ROOT, SCRIPTS, needs_frameworks, slow, tensors, torchrun

pytestmark = needs_frameworks

TINY_MODEL = """
import transformers
config = transformers.GPT2Config(vocab_size=384, n_positions=64, n_embd=64, n_layer=1, n_head=2)
transformers.GPT2LMHeadModel(config).save_pretrained("tiny")
transformers.ByT5Tokenizer().save_pretrained("tiny")
"""


def center(lab, name="line.weight", folder="run"):
    return tensors(lab.folder / folder / "model.safetensors")[name].flatten().tolist()


def check_job(lab, processes, steps):
    notes = lab.notes("note-*.json")
    assert len(notes) == processes and lab.summary()["steps"] == steps
    assert all(note["last"] == center(lab) == pytest.approx([1, 1, 1], abs=0.05) for note in notes)
    # A worker may end with a step on a filler.
    counts = Counter(each for note in notes for each in note["read"])
    assert len(counts) == 200 and min(counts.values()) == 4 and counts.total() < 800 + 40
    for progress, rate in (each for note in notes for each in note["rates"]):
        assert rate == pytest.approx(0.1 * (1 - progress), abs=0.003)
    assert lab.summary()["eval"]["loss"] < 0.01 < lab.metrics("train")[0]["loss"]
    return notes


@pytest.mark.parametrize("script", ["under_trainer.py", "under_lightning.py"])
def test_a_frameworks_loop_shares_one_job_and_resumes_from_the_center(lab, script):
    command = ["--", FRAMEWORKS, SCRIPTS / script]
    lab.program("--workers=2", *command, "loaders").finish()
    one, other = check_job(lab, processes=2, steps=200)
    assert one["random"] != other["random"]
    before = center(lab)
    if script == "under_trainer.py":
        assert center(lab, folder="out") == before

    lab.program("--workers=1", "--set=train.steps=230", *command, "resume").finish()
    assert lab.notes("note-0-0.json")[0]["first"] == before and lab.summary()["steps"] == 230


@pytest.mark.parametrize(
    "command",
    [
        torchrun(2, SCRIPTS / "under_trainer.py"),
        [FRAMEWORKS, SCRIPTS / "under_lightning.py", "ddp"],
    ],
    ids=["trainer", "lightning"],
)
@slow
def test_a_frameworks_ddp_is_one_worker(lab, command):
    lab.program("--workers=1", "--", *command).finish()
    check_job(lab, processes=2, steps=100)


def test_accelerate_has_no_traps(lab):
    command = ["--workers=2", "--", FRAMEWORKS, SCRIPTS / "under_accelerate.py"]
    lab.program("--set=train.steps=300", *command).finish()
    one, other = lab.notes("note-*.json")
    assert (one["is_main"], other["is_main"]) == (True, False)
    assert one["read"][:8] != other["read"][:8] and len(one["read"] + other["read"]) == 4 * 300
    before = center(lab, "weight")
    assert one["last"] == other["last"] == before == pytest.approx([1, 1, 1], abs=0.05)

    lab.program("--set=train.steps=400", *command, "resume").finish()
    assert lab.notes("note-0.json")[0]["first"] == pytest.approx(before, abs=0.01)


@slow
def test_the_lora_example_moves_only_its_adapters(lab):
    lab.start(FRAMEWORKS, "-c", TINY_MODEL).finish()
    example = ROOT / "examples/trainer_lora.py"
    lab.program("--workers=1", "--set=script.model=tiny", "--", FRAMEWORKS, example).finish()
    scores = [each["loss"] for each in lab.metrics("eval")]
    assert scores[-1] < scores[0] - 0.02
    adapters = tensors(lab.run_dir / "adapter/adapter_model.safetensors").values()
    assert lab.summary()["exchange_bytes"] == lab.summary()["exchanges"] * 2 * sum(
        each.nbytes for each in adapters
    )
