"""A stand-in for your own model: a recurrent encoder and decoder with attention."""

import torch
from torch import nn

import onthefly


def within(lengths: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """True where `ids` [rows, width] is not padding."""
    return torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]


class SmallModel(nn.Module):
    def __init__(self, src_tokens: int, tgt_tokens: int, width: int = 64) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Embedding(src_tokens, width), nn.GRU(width, width, batch_first=True))
        self.decoder = nn.Sequential(nn.Embedding(tgt_tokens, width), nn.GRU(width, width, batch_first=True))
        self.attention = nn.MultiheadAttention(width, num_heads=4, dropout=0.1, batch_first=True)
        self.output = nn.Linear(width, tgt_tokens)

    def forward(self, batch: onthefly.Batch) -> torch.Tensor:
        """The mean loss of a target token."""
        inputs, labels = batch.tgt[:, :-1], batch.tgt[:, 1:]  # tgt is <s> ... </s>
        memory, _ = self.encoder(batch.src)
        states, _ = self.decoder(inputs)
        context, _ = self.attention(states, memory, memory, key_padding_mask=~within(batch.src_lengths, batch.src))
        real = within(batch.tgt_lengths - 1, labels)
        return nn.functional.cross_entropy(self.output((states + context)[real]), labels[real])
