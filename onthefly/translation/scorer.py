"""How likely a model finds given targets."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from onthefly.errors import DataError
from onthefly.translation.decoder import Request, mean_of, padded
from onthefly.translation.ensemble import EnsembleMember
from onthefly.translation.pairs import EncodedPair, PairCodec
from onthefly.translation.translator import Translator, batches, naming, on_one_line

log = logging.getLogger(__name__)
LOWEST = -9999.0
"""The score of a line that has none. It is finite, since the numbers of a corpus must be."""
LOGITS_AT_ONCE = 1 << 24


class Score(NamedTuple):
    mean: float  # of the tokens' log-probabilities
    length: int  # how many were scored, the end token included


@dataclass(frozen=True)
class Forced(Request):
    """A request whose output is given."""

    output: list[int]
    scored: list[bool]  # for each token of `output`

    def __len__(self) -> int:
        return super().__len__() + len(self.output)


class PairScorer(Translator):
    """Has the models, the transforms and the options of a translator."""

    @cached_property
    def pairs(self) -> PairCodec:
        return PairCodec(self._codec)

    def score(self, src: list[str], tgt: list[str] | None = None, first_line: int = 1) -> list[Score]:
        """One score for each line. Without `tgt` a language model scores `src`."""
        sides = [src, src if tgt is None else tgt]
        sides = sides if self._codec.keeps_whitespace else [list(map(on_one_line, side)) for side in sides]
        sums, lengths = [0.0] * len(src), [0] * len(src)
        with self._evaluating():
            for batch in batches(self._forced(self.pairs.encode(*sides), first_line), self.options):
                counts = [sum(request.scored) for request in batch]
                each = [self._log_probs(member, batch) for member in self._members]
                log_probs = mean_of(each, self.options).double().cpu()
                if log_probs.isnan().any():
                    raise DataError(
                        "the model's scores are not numbers. Use an earlier checkpoint, or -precision fp32."
                    )
                for request, part in zip(batch, log_probs.split(counts), strict=True):
                    sums[request.line - first_line] += float(part.sum())
                    lengths[request.line - first_line] += len(part)
        return [Score(max(total / n, LOWEST) if n else LOWEST, n) for total, n in zip(sums, lengths, strict=True)]

    def _forced(self, pairs: Sequence[EncodedPair], first_line: int) -> list[Forced]:
        most = self.options.max_input_length
        sources, targets = min(most, self._codec._config.src_seq_length_trunc or most), self.pairs.given + most
        if long := [first_line + pair.row for pair in pairs if len(pair.src) > most or len(pair.tgt) > targets]:
            log.warning("%s: only %d tokens of a side are read. -max_input_length sets that.", naming(long), most)
        requests = []
        for row, src, tgt, scored in pairs:
            if True in scored[:targets]:
                first = scored.index(True)
                output = tgt[first:targets], scored[first:targets]
                requests.append(Forced(first_line + row, src[:sources], tgt[:first], 0, *output))
        return requests

    def _log_probs(self, member: EnsembleMember, batch: list[Forced]) -> Tensor:
        """Those of all scored tokens, row after row."""
        model, device = member.model, self._device
        src = padded([member.src.row(request.src) for request in batch], device) if batch[0].src else None
        rows, marks = [], []
        for request in batch:
            prompt = member.tgt.row(request.prompt)
            rows.append(prompt + member.tgt.tokens(torch.tensor(request.output, device=device)).tolist()[:-1])
            marks.append(torch.tensor([False] * (len(prompt) - 1) + request.scored))
        hidden, _ = model.decoder(padded(rows, device), True, *model.encode(src))
        hidden = hidden[pad_sequence(marks, batch_first=True).to(device)]
        wanted = [token for each in batch for token, scored in zip(each.output, each.scored, strict=True) if scored]
        size = max(LOGITS_AT_ONCE // len(self._vocabulary), 1)
        parts = zip(hidden.split(size), torch.tensor(wanted, device=device)[:, None].split(size), strict=True)
        return torch.cat(
            [member.tgt.scores(model.generator(x).float().log_softmax(-1)).gather(1, ids)[:, 0] for x, ids in parts]
        )
