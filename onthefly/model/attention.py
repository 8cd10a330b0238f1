"""Multi-head attention. Queries, keys and values are [rows, heads, length, head width]."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from onthefly.config.training import ROTARY, ModelOptions
from onthefly.model.dropout import Dropout
from onthefly.model.linear import Linear
from onthefly.model.positions import distances, rotate

SHORT = 128


@dataclass
class KeysAndValues:
    """What one attention has seen so far in decoding."""

    keys: Tensor | None = None
    values: Tensor | None = None

    def __len__(self) -> int:
        return 0 if self.keys is None else self.keys.shape[2]

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.keys is not None and self.values is not None:
            keys, values = torch.cat([self.keys, keys], dim=2), torch.cat([self.values, values], dim=2)
        self.keys, self.values = keys.contiguous(), values.contiguous()
        return self.keys, self.values

    def reorder(self, rows: Tensor) -> None:
        if self.keys is not None and self.values is not None:
            self.keys, self.values = self.keys.index_select(0, rows), self.values.index_select(0, rows)


class Attention(nn.Module):
    """A `bias` is added to the scores: minus infinity hides a key. `None` hides just the later keys."""

    def __init__(self, options: ModelOptions) -> None:
        super().__init__()
        self.heads = options.heads
        self.head_width = options.width // options.heads
        self.output = Linear(options.width, options.width, bias=options.add_qkvbias)
        self.dropout = Dropout()

    def split(self, x: Tensor) -> tuple[Tensor, ...]:
        """[rows, length, n · width] -> n times [rows, heads, length, head width]."""
        return tuple(part.transpose(1, 2) for part in x.unflatten(-1, (-1, self.heads, self.head_width)).unbind(2))

    def join(self, x: Tensor) -> Tensor:
        return self.output(x.transpose(1, 2).flatten(2))

    def weights(self, queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
        """[rows, heads, queries, keys]."""
        if bias is None:
            bias = hide(distances(queries.shape[2], keys.shape[2], queries.device) > 0)
        return torch.add(bias, queries @ keys.mT, alpha=self.head_width**-0.5).softmax(-1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
        rate = self.dropout.active_rate
        # On the CPU torch has no fused kernel with dropout, and in bf16 its kernel is many times slower on short rows.
        is_short_bf16 = self.training and queries.dtype == torch.bfloat16 and keys.shape[2] <= SHORT
        if queries.is_cpu and (rate or is_short_bf16):
            return self.dropout(self.weights(queries, keys, bias)).to(values.dtype) @ values
        mask = None if bias is None else bias.to(queries.dtype)
        return nn.functional.scaled_dot_product_attention(queries, keys, values, mask, rate, is_causal=bias is None)


class SelfAttention(Attention):
    def __init__(self, options: ModelOptions) -> None:
        super().__init__(options)
        self.query_key_value = Linear(options.width, 3 * options.width, bias=options.add_qkvbias)
        self.rotary = options.max_relative_positions == ROTARY
        self.reach = max(options.max_relative_positions, 0)
        self.relative = nn.Embedding(2 * self.reach + 1, self.head_width) if self.reach else None

    def forward(self, x: Tensor, bias: Tensor | None, cache: KeysAndValues | None = None) -> Tensor:
        queries, keys, values = self.split(self.query_key_value(x))
        if self.rotary:
            start = 0 if cache is None else len(cache)
            queries, keys = rotate(queries, start), rotate(keys, start)
        if cache is not None:
            keys, values = cache.extend(keys, values)
        if self.relative is None:
            return self.join(self.attend(queries, keys, values, bias))
        apart = distances(queries.shape[2], keys.shape[2], x.device)
        table = self.relative(apart.clamp(-self.reach, self.reach) + self.reach)  # [queries, keys, head width]
        bias = hide(apart > 0) if bias is None else bias
        bias = bias + torch.einsum("rhqw,qkw->rhqk", queries, table) * self.head_width**-0.5
        weights = self.dropout(self.weights(queries, keys, bias)).to(values.dtype)
        return self.join(weights @ values + torch.einsum("rhqk,qkw->rhqw", weights, table))


class CrossAttention(Attention):
    def __init__(self, options: ModelOptions) -> None:
        super().__init__(options)
        self.query = Linear(options.width, options.width, bias=options.add_qkvbias)
        self.key_value = Linear(options.width, 2 * options.width, bias=options.add_qkvbias)

    def forward(
        self, x: Tensor, memory: Tensor, bias: Tensor, cache: KeysAndValues | None = None, weigh: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and with `weigh` the attention weights too."""
        (queries,) = self.split(self.query(x))
        if cache is not None and cache.keys is not None and cache.values is not None:
            keys, values = cache.keys, cache.values
        else:
            keys, values = self.split(self.key_value(memory))
            if cache is not None:
                cache.extend(keys, values)
        return self.join(self.attend(queries, keys, values, bias)), self.weights(queries, keys, bias) if weigh else None


def hide(hidden: Tensor) -> Tensor:
    """The bias for a boolean mask of keys that must not be seen."""
    return torch.zeros(hidden.shape, device=hidden.device).masked_fill_(hidden, -torch.inf)
