"""Skip-gram word vectors with negative sampling. Run it again, and it continues.

onthefly build_vocab -config examples/skipgram.yaml
python examples/skipgram.py
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from checkpoint_file import CheckpointFile
from small_model import within
from torch import nn

import onthefly


class SkipGram(nn.Module):
    def __init__(self, counts: list[int], width: int = 64, negatives: int = 5) -> None:
        super().__init__()
        self.words, self.contexts = (nn.Embedding(len(counts), width, sparse=True) for _ in range(2))
        nn.init.normal_(self.words.weight, std=1 / width)
        nn.init.zeros_(self.contexts.weight)
        self.noise, self.negatives = torch.tensor(counts) ** 0.75, negatives

    def forward(self, batch: onthefly.Batch) -> torch.Tensor:
        neighbours = batch.tgt[:, 1:]
        real = within(batch.tgt_lengths - 2, neighbours)  # neither <s> nor </s>
        words = self.words(batch.src.expand_as(neighbours)[real])  # [pairs, width]
        drawn = torch.multinomial(self.noise, len(words) * self.negatives, replacement=True).view(len(words), -1)
        true = (words * self.contexts(neighbours[real])).sum(1)  # [pairs]
        false = (words[:, None] * self.contexts(drawn)).sum(2)  # [pairs, negatives]
        return (nn.functional.softplus(-true) + nn.functional.softplus(false).sum(1)).mean()


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--config", default="examples/skipgram.yaml")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--output", type=Path, default="run/skipgram")
args = parser.parse_args()

loader = onthefly.Loader(args.config)
vocabulary = loader.vocabs.src
torch.manual_seed(0)
model = SkipGram(vocabulary.counts)
optimizer = torch.optim.SparseAdam(model.parameters(), lr=0.01)
checkpoint = CheckpointFile(args.output, model=model, optimizer=optimizer, loader=loader)
checkpoint.restore_if_present()

done = loader.stats()["updates"]
with loader:
    for step, batch in enumerate(islice(loader, max(0, args.steps - done)), start=done + 1):
        torch.manual_seed(batch.index)  # so that the negatives, too, are the same after a resume
        loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 200 == 0 or step == args.steps:
            print(f"step {step}: loss {loss.item():.3f}")
            checkpoint.save()

with (args.output / "vectors.txt").open("w", encoding="utf-8") as file:  # in GloVe's format
    for word in vocabulary.ordinary():
        print(word, *(f"{value:.5f}" for value in model.words.weight[vocabulary.ids[word]].tolist()), file=file)
