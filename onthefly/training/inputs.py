"""A batch as the model reads it, and its way to the device."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from onthefly.batch import Batch
from onthefly.model.transformer import Sequences


@dataclass(frozen=True)
class Inputs:
    """The counts are taken on the host, so that nothing has to wait for the device to learn them."""

    index: int
    src: Sequences | None
    tgt: Sequences  # all tokens but the last
    labels: Tensor  # [rows, length]: all tokens but the first
    scored: Tensor  # [rows, length]: the labels that carry loss
    align: Tensor | None = None  # [links, 3]: row, target position + 1, source position
    examples: int = 0
    src_tokens: int = 0
    tgt_tokens: int = 0

    @staticmethod
    def of(batch: Batch) -> "Inputs":
        src = None
        if batch.src is not None:
            src = _side(batch.src, batch.src_lengths, batch.src_segments, batch.src_positions)
        tgt = _side(batch.tgt, batch.tgt_lengths, batch.tgt_segments, batch.tgt_positions)
        read = _each(tgt, lambda tensor: tensor[:, :-1].contiguous())
        scored = (tgt.segments[:, 1:] == read.segments) & (read.segments > 0) & (not batch.filler)
        inputs = Inputs(batch.index, src, read, tgt.ids[:, 1:].contiguous(), scored, batch.align)
        if batch.filler:
            return inputs
        src_tokens = 0 if src is None else int(src.segments.count_nonzero())
        examples = int(tgt.segments.amax(1).sum())
        return replace(inputs, examples=examples, src_tokens=src_tokens, tgt_tokens=int(scored.sum()))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        return replace(
            self,
            src=self.src and _each(self.src, change),
            tgt=_each(self.tgt, change),
            labels=change(self.labels),
            scored=change(self.scored),
            align=None if self.align is None else change(self.align),
        )


def _side(ids: Tensor, lengths: Tensor, segments: Tensor | None, positions: Tensor | None) -> Sequences:
    return Sequences.padded(ids, lengths) if segments is None else Sequences(ids, segments, positions)


def _each(side: Sequences, change: Callable[[Tensor], Tensor]) -> Sequences:
    return Sequences(
        change(side.ids), change(side.segments), None if side.positions is None else change(side.positions)
    )


class Uploader:
    """Copies inputs from pinned memory on a stream of its own, while the GPU still works on earlier ones."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, inputs: Inputs) -> Inputs:
        if self.stream is None:
            return inputs
        computing = torch.cuda.current_stream(self.device)

        def upload(tensor: Tensor) -> Tensor:
            copy = tensor.pin_memory().to(self.device, non_blocking=True)
            copy.record_stream(computing)
            return copy

        with torch.cuda.stream(self.stream):
            inputs = inputs.map(upload)
        computing.wait_stream(self.stream)
        return inputs
