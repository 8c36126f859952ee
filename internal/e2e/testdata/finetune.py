"""usage: finetune.py EXAMPLE [ARGUMENT...]

Runs the fine-tuning example, slowly until the file `hurry` exists, and notes each worker's process ID.
The model `tiny` is made first, if it is not there.
"""

import os
import runpy
import sys
import time
from pathlib import Path

import torch
import transformers
from torch.optim.optimizer import register_optimizer_step_post_hook

if "tiny" in sys.argv and not Path("tiny").exists():
    torch.manual_seed(0)
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=384, **shape)).save_pretrained("tiny")
    transformers.ByT5Tokenizer().save_pretrained("tiny")
Path(f"pid-{os.environ.get('MOTLEY_GENERATION')}-{os.environ.get('RANK')}").write_text(str(os.getpid()))
register_optimizer_step_post_hook(lambda *_: None if Path("hurry").exists() else time.sleep(1))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
