"""Fine-tuning SmolLM2 on conversations with TRL's SFTTrainer and LoRA. Run it again, and it continues.

python examples/chat_lora.py
"""

import argparse
from pathlib import Path

import torch
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

import onthefly
from onthefly.integrations.transformers import LoaderMixin


class Tuner(LoaderMixin, SFTTrainer):
    pass


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--config", default="examples/chat_lora.yaml")
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--output", type=Path, default="run/chat_lora")
args = parser.parse_args()

loader = onthefly.Loader(args.config)
trainer = Tuner(
    loader.config.src_subword_model,
    SFTConfig(
        str(args.output),
        max_steps=args.steps,
        learning_rate=1e-3,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_steps=10,
        bf16=torch.cuda.is_available(),
        gradient_checkpointing=False,
    ),
    train_dataset=loader,
    peft_config=LoraConfig(r=8, target_modules="all-linear", task_type="CAUSAL_LM"),
)
trainer.train(resume_from_checkpoint=any(args.output.glob("checkpoint-*")))
trainer.save_model()
