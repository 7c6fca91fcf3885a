"""Fine-tunes distilgpt2 with LoRA under Hugging Face's Trainer. Only the adapters travel.

easgd train --workers 2 --set script.text=book.txt -- python examples/trainer_lora.py

Without a text it takes Python's reference manual. `script.model` names another model or a folder.
"""

from pathlib import Path
from pydoc_data.topics import topics

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import easgd
import easgd.transformers

LENGTH, HELD_OUT = 64, 24

role = easgd.role()
name = role.script.get("model", "distilbert/distilgpt2")
# Several of the manual's topics repeat a paragraph, which must not be in both parts.
manual = "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
text = Path(role.script["text"]).read_text() if "text" in role.script else manual
tokens = torch.tensor(AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
passages = tokens[: len(tokens) // LENGTH * LENGTH].view(-1, LENGTH)
samples = [{"input_ids": each, "labels": each} for each in passages]

adapters = LoraConfig(task_type="CAUSAL_LM", r=8, fan_in_fan_out=True)
trainer = Trainer(
    get_peft_model(AutoModelForCausalLM.from_pretrained(name), adapters),
    TrainingArguments(
        Path(role.run_dir or ".") / "adapter",
        max_steps=40,  # Of all workers together.
        per_device_train_batch_size=4,
        learning_rate=2e-3,
        eval_strategy="steps",
        eval_on_start=True,
        save_strategy="no",
        disable_tqdm=True,
    ),
    train_dataset=samples[:-HELD_OUT],
    eval_dataset=samples[-HELD_OUT:],
    callbacks=[easgd.transformers.ElasticAveraging(communication_period=4)],
)
trainer.train()
trainer.save_model()
