"""What a loader hands out."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from onthefly.errors import OnTheFlyError

Tensor = Any  # a torch tensor, or a NumPy array with `output: numpy`


@dataclass(eq=False)
class Batch:
    """Rows of ids, padded on the right. docs/reference/batch.md describes each field; one that is off is None."""

    index: int  # the position in the stream of all ranks, from 0
    tgt: Tensor
    tgt_lengths: Tensor
    corpus: Tensor
    line: Tensor
    epoch: Tensor
    src: Tensor = None
    src_lengths: Tensor = None
    filler: bool = False  # a copy that completes the last round of a finite stream, and must carry no loss
    extra: dict[str, Tensor] = field(default_factory=dict)
    align: Tensor = None
    src_copy: Tensor = None
    tgt_copy: Tensor = None
    src_segments: Tensor = None
    tgt_segments: Tensor = None
    src_positions: Tensor = None
    tgt_positions: Tensor = None
    members: Tensor = None
    member_extra: dict[str, Tensor] = field(default_factory=dict)
    row_mask: Tensor = None
    loss_mask: Tensor = None  # like `tgt`: 1 where that token is to be learned
    _has_start = True  # false with `decoder_start_token: ''`

    def model_inputs(self, model: Any = None) -> dict[str, Any]:
        """The keyword arguments of a Transformers model, as in `model(**batch.model_inputs(model)).loss`.

        A batch without a source is for a causal model, and may be packed. One with a source is for an encoder-decoder
        model, and may not. Padding, the first token of each segment, what `loss_mask` excludes and all of a filler
        carry no loss. Where that leaves nothing, the gradient is 0. So is a causal model's loss, whereas T5 and its
        like give NaN: report `loss.nan_to_num()`.

        Give the `model` to have it checked, once, on a few tokens. Some, such as BLOOM, MPT, Mamba and Jamba, let
        packed documents see each other, which is then an error. With `fixed_shape`, mBART and flash attention need it.
        """
        self._require_torch("model_inputs")
        from onthefly.model_inputs import arguments, checks

        learned = self._present("tgt") & (not self.filler)
        if self.loss_mask is not None:
            learned &= self.loss_mask != 0
        packed = self.tgt_segments is not None
        if self.src is not None:
            if packed:
                raise OnTheFlyError("the encoder-decoder models of Transformers cannot take packed rows. Remove pack.")
            if not self._has_start:
                raise OnTheFlyError(
                    "the first token of each target would not be learned. Remove decoder_start_token: ''; the labels "
                    "leave the start token out anyway."
                )
            # Most models manage with empty rows, and then their own start token is safer than one that is not checked.
            has_gaps = self.loss_mask is not None or (self.row_mask is not None and model is not None)
            if model is not None:
                checks.check_encoder_decoder(model, self.tgt if has_gaps else None)
            return arguments.pairs(self.src, self.src_lengths, self.tgt, learned, has_gaps or self.filler)
        if model is not None:
            checks.check_causal(model, packed, self.tgt.device)
        if not packed:
            return arguments.padded_rows(self.tgt, self.tgt_lengths, learned)
        fixed = self.row_mask is not None and (model is None or not checks.uses_flash_attention(model))
        return arguments.packed_rows(self.tgt, self.tgt_lengths, self.tgt_positions, learned, fixed)

    def token_corpus(self, side: Literal["src", "tgt"] = "tgt") -> Tensor:
        """Shaped like that side: each token's index into `loader.corpus_names`, or -1 for padding."""
        if side not in ("src", "tgt") or getattr(self, side) is None:
            raise OnTheFlyError(f'this batch has no side {side!r}. Ask for "tgt".')
        corpus = self.corpus[:, None]
        if self.members is not None:
            earlier = (self.members[:, 0] < self._range(len(self.tgt))[:, None]).sum(1)
            corpus = self.members[:, 1][earlier[:, None] + getattr(self, f"{side}_segments") - 1]
        return (corpus + 1) * self._present(side) - 1

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        return self._map("to", lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return self._map("pin_memory", lambda tensor: tensor.pin_memory())

    def _present(self, side: str) -> Tensor:
        return self._range(getattr(self, side).shape[1]) < getattr(self, f"{side}_lengths")[:, None]

    def _range(self, size: int) -> Tensor:
        if isinstance(self.tgt, np.ndarray):
            return np.arange(size)
        import torch

        return torch.arange(size, device=self.tgt.device)

    def _require_torch(self, method: str) -> None:
        if isinstance(self.tgt, np.ndarray):
            raise OnTheFlyError(
                f"Batch.{method}() works on torch tensors, but this batch holds NumPy arrays. Remove output: numpy."
            )

    def _map(self, method: str, change: Callable[[Tensor], Tensor]) -> "Batch":
        self._require_torch(method)
        changed = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict):
                setattr(changed, name, {key: change(entry) for key, entry in value.items()})
            elif hasattr(value, "shape"):
                setattr(changed, name, change(value))
        return changed


def make_batch(index: int, filler: bool, fields: dict[str, Any], has_start: bool) -> Batch:
    """A batch with these fields as its attributes, also those that the class does not declare."""
    batch = Batch(index, None, None, None, None, None, filler=filler)
    vars(batch).update(fields)
    if not has_start:
        batch._has_start = False
    return batch
