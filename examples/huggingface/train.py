"""An ordinary transformers.Trainer script, with Motley's callback. A tiny Llama learns to count."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

from motley.huggingface import MotleyCallback

set_seed(0)
config = LlamaConfig(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
rows = [(first + stride * torch.arange(16)) % 64 for first in range(64) for stride in range(1, 5)]
args = TrainingArguments(
    per_device_train_batch_size=16,
    max_steps=150,
    learning_rate=1e-2,
    logging_steps=50,
    save_strategy="no",
    disable_tqdm=True,
    report_to="none",
    output_dir=".motley/output",
)
trainer = Trainer(LlamaForCausalLM(config), args, train_dataset=[{"input_ids": row, "labels": row} for row in rows])
trainer.add_callback(MotleyCallback(trainer))
trainer.train()
