"""The arguments for each layout of rows. `learned` marks the tokens of the target that may carry loss."""

from typing import Any

import torch
from torch import Tensor

IGNORED = -100


def padded_rows(ids: Tensor, lengths: Tensor, learned: Tensor) -> dict[str, Any]:
    """For a causal model."""
    columns = _columns(ids)
    labels = _causal_labels(ids, learned & (columns > 0))
    return {"input_ids": ids, "attention_mask": _attention_mask(ids, lengths), **labels, "use_cache": False}


def packed_rows(ids: Tensor, lengths: Tensor, positions: Tensor, learned: Tensor, fixed_shape: bool) -> dict[str, Any]:
    """For a causal model, which keeps documents apart by their positions only without a mask and without a cache.

    Flash attention looks at the positions only in a batch of one row, and else needs the documents' bounds.
    """
    beyond = _columns(ids) - lengths[:, None]
    positions = torch.where(beyond < 0, positions, beyond)  # a row's padding is one more document
    starts = (positions == 0).flatten().nonzero()[:, 0]
    # Their number differs from batch to batch, so a fixed shape takes empty documents up to the most there can be.
    ends = starts.new_full((1 + (ids.numel() - len(starts)) * fixed_shape,), ids.numel())
    bounds = torch.cat([starts, ends]).int()
    longest = ids.shape[1] if fixed_shape else int(positions.max()) + 1
    return {
        "input_ids": ids,
        "position_ids": positions,
        **_causal_labels(ids, learned & (positions > 0)),
        **{"cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds, "max_length_q": longest, "max_length_k": longest},
        "use_cache": False,
    }


def pairs(src: Tensor, src_lengths: Tensor, tgt: Tensor, learned: Tensor, has_gaps: bool) -> dict[str, Any]:
    """For an encoder-decoder model. It makes the decoder's input from the labels, after the start token that it also
    generates from. That cannot work where the labels have gaps.
    """
    labels = tgt.masked_fill(~learned, IGNORED)[:, 1:].contiguous()
    arguments = {"input_ids": src, "attention_mask": _attention_mask(src, src_lengths), "labels": labels}
    return arguments | ({"decoder_input_ids": tgt[:, :-1].contiguous()} if has_gaps else {})


def _causal_labels(ids: Tensor, scored: Tensor) -> dict[str, Tensor]:
    """The count gives the usual mean, but 0 instead of 0 / 0 where nothing is scored."""
    return {"labels": ids.masked_fill(~scored, IGNORED), "num_items_in_batch": scored.sum().clamp(min=1)}


def _attention_mask(ids: Tensor, lengths: Tensor) -> Tensor:
    """An empty row shows one token, because a softmax over nothing is not a number."""
    return (_columns(ids) < lengths.clamp(min=1)[:, None]).long()


def _columns(ids: Tensor) -> Tensor:
    return torch.arange(ids.shape[1], device=ids.device)
