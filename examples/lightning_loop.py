"""Training with Lightning, which keeps the loader's state in its checkpoints. Run it again, and it continues.

onthefly build_vocab -config examples/loop.yaml
python examples/lightning_loop.py
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from small_model import SmallModel

import onthefly
from onthefly.integrations.lightning import DataModule


class Translation(lightning.LightningModule):
    def __init__(self, src_tokens: int, tgt_tokens: int) -> None:
        super().__init__()
        self.model = SmallModel(src_tokens, tgt_tokens)

    def training_step(self, batch: onthefly.Batch) -> torch.Tensor:
        torch.manual_seed(batch.index)  # so that dropout, too, is the same after a resume
        return self.model(batch)

    def validation_step(self, batch: onthefly.Batch) -> None:
        tokens = int((batch.tgt_lengths - 1).sum())
        self.log("valid_loss", self.model(batch), batch_size=tokens, sync_dist=True, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=3e-3)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--config", default="examples/loop.yaml")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--valid_steps", type=int, default=100)
parser.add_argument("--save_steps", type=int, default=50)
parser.add_argument("--output", type=Path, default="run/lightning_loop")
parser.add_argument("--devices", type=int, default=1)
args = parser.parse_args()

trainer = lightning.Trainer(
    max_steps=args.steps,
    val_check_interval=args.valid_steps,
    callbacks=[ModelCheckpoint(args.output, every_n_train_steps=args.save_steps, save_last=True)],
    devices=args.devices,
    logger=False,
)
data = DataModule(args.config)
torch.manual_seed(0)
module = Translation(len(data.loader.vocabs.src), len(data.loader.vocabs.tgt))
last = args.output / "last.ckpt"
trainer.fit(module, data, ckpt_path=last if last.exists() else None)
