"""A plain PyTorch loop. Run it again, and it continues from its checkpoint with exactly the next batch.

onthefly build_vocab -config examples/loop.yaml
python examples/pytorch_loop.py
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from checkpoint_file import CheckpointFile
from small_model import SmallModel

import onthefly

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--config", default="examples/loop.yaml")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--output", type=Path, default="run/pytorch_loop")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()

loader = onthefly.Loader(args.config)
torch.manual_seed(0)
model = SmallModel(len(loader.vocabs.src), len(loader.vocabs.tgt)).to(args.device)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
checkpoint = CheckpointFile(args.output, model=model, optimizer=optimizer, loader=loader)
checkpoint.restore_if_present()

done = loader.stats()["updates"]
with loader:
    for step, batch in enumerate(islice(loader, max(0, args.steps - done)), start=done + 1):
        torch.manual_seed(batch.index)  # so that dropout, too, is the same after a resume
        loss = model(batch.to(args.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0 or step == args.steps:
            print(f"step {step}: loss {loss.item():.3f}")
            checkpoint.save()
