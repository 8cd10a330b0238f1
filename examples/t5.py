"""Fine-tuning T5 with Hugging Face Transformers, on sampled subwords. Run it again, and it continues.

python examples/t5.py
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from checkpoint_file import CheckpointFile
from small_model import within
from transformers import Adafactor, AutoModelForSeq2SeqLM, AutoTokenizer

import onthefly


def model_inputs(batch: onthefly.Batch) -> dict[str, torch.Tensor]:
    labels = batch.tgt[:, 1:]  # without the start token, which Transformers puts back
    return {
        "input_ids": batch.src,
        "attention_mask": within(batch.src_lengths, batch.src),
        "labels": labels.masked_fill(~within(batch.tgt_lengths - 1, labels), -100),
    }


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--config", default="examples/t5.yaml")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--output", type=Path, default="run/t5")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

loader = onthefly.Loader(args.config)
pretrained = loader.config.src_subword_model
model = AutoModelForSeq2SeqLM.from_pretrained(pretrained).to(args.device).train()
optimizer = Adafactor(model.parameters(), lr=1e-3, relative_step=False, scale_parameter=False)
checkpoint = CheckpointFile(args.output, model=model, optimizer=optimizer, loader=loader)
checkpoint.restore_if_present()

done = loader.stats()["updates"]
with loader:
    for step, batch in enumerate(islice(loader, max(0, args.steps - done)), start=done + 1):
        torch.manual_seed(batch.index)  # so that dropout, too, is the same after a resume
        loss = model(**model_inputs(batch.to(args.device))).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.3f}")
        if step % 100 == 0 or step == args.steps:
            checkpoint.save()

model.save_pretrained(args.output)
AutoTokenizer.from_pretrained(pretrained).save_pretrained(args.output)
