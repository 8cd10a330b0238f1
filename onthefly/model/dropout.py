"""Dropout whose mask is cheap on the CPU too."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 1 << 16


class Dropout(nn.Module):
    """On the CPU, torch draws one number per element on one thread, which can cost a third of an update.

    This takes 16 bits per element from a faster generator, which torch's own generator seeds.
    """

    def __init__(self) -> None:
        super().__init__()
        self.rate = 0.0

    @property
    def active_rate(self) -> float:
        return self.rate if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        if not self.active_rate:
            return x
        if not x.is_cpu or torch.compiler.is_compiling():
            return nn.functional.dropout(x, self.rate)
        return x * scaled_mask(x, self.rate)


def scaled_mask(like: Tensor, rate: float) -> Tensor:
    """Zero with probability `rate`, and elsewhere the factor that keeps the mean."""
    dropped = min(round(rate * LEVELS), LEVELS - 1)
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    levels = generator.random_raw(like.numel() // 4 + 1).view(np.uint16)[: like.numel()]
    kept = torch.from_numpy((levels >= dropped).view(np.uint8)).view(like.shape)
    return kept.to(like.dtype).mul_(LEVELS / (LEVELS - dropped))
