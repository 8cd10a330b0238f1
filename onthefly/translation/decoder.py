"""One batch on its way through the models, token by token, and the rules for what may come next."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from onthefly.config.translation import SearchOptions
from onthefly.errors import DataError
from onthefly.model.transformer import Sequences
from onthefly.tokens.vocabulary import Vocabulary, unspeakable
from onthefly.translation.ensemble import EnsembleMember


@dataclass(frozen=True)
class Request:
    """One line to translate or to continue."""

    line: int  # its number in the input, from 1
    src: list[int]  # empty for a language model
    prompt: list[int]  # what the decoder reads first, from the start token on
    limit: int  # the most tokens to add, not counting the end token

    def __len__(self) -> int:
        return len(self.src) + len(self.prompt) - 1


class Hypothesis(NamedTuple):
    ids: list[int]  # without the prompt and the end token
    score: float


class Rules:
    """What the options forbid."""

    def __init__(self, options: SearchOptions, vocabulary: Vocabulary, device: torch.device) -> None:
        self.options, self.eos, self.device = options, vocabulary.eos, device
        unknown = [vocabulary.unk] if options.ban_unk_token and vocabulary.unk != vocabulary.eos else []
        self.banned = torch.tensor(unspeakable(vocabulary) + unknown, dtype=torch.long, device=device)
        repeatable = [vocabulary.ids[token] for token in options.ignore_when_blocking if token in vocabulary.ids]
        self.repeatable = torch.tensor(repeatable, dtype=torch.long, device=device)

    def apply(self, log_probs: Tensor, tokens: Tensor, limits: Tensor) -> Tensor:
        """Set `log_probs` [rows, vocabulary] to minus infinity for what may not follow `tokens` [rows, length]."""
        length = tokens.shape[1]
        ending = log_probs[:, self.eos].clone()
        log_probs[:, self.banned] = -torch.inf
        if 0 < self.options.block_ngram_repeat <= length:
            log_probs[self._repetitions(tokens)] = -torch.inf
        log_probs.index_fill_(0, (limits <= length).nonzero()[:, 0], -torch.inf)  # a mask would visit every row
        log_probs[:, self.eos] = ending if length >= self.options.min_length else -torch.inf
        return log_probs

    def _repetitions(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The rows and the tokens that would complete an n-gram for the second time."""
        ngrams = tokens.unfold(1, self.options.block_ngram_repeat, 1)  # [rows, places, n]
        begun = (ngrams[:, :, :-1] == ngrams[:, -1:, 1:]).all(-1)
        rows, places = (begun & ~torch.isin(ngrams, self.repeatable).any(-1)).nonzero(as_tuple=True)
        return rows, ngrams[rows, places, -1]


class Decoder:
    """Unfinished outputs, one in each row. At first row i belongs to request i."""

    def __init__(self, members: Sequence[EnsembleMember], requests: Sequence[Request], rules: Rules) -> None:
        self.members, self.requests, self.rules = members, requests, rules
        self.options, self.eos, self.device = rules.options, rules.eos, rules.device
        self.tokens = torch.zeros(len(requests), 0, dtype=torch.long, device=self.device)  # [rows, length]
        self.limits = torch.tensor([request.limit for request in requests], device=self.device)  # [rows]
        self.states = [member.model.start(self._sources(member)) for member in members]
        self.log_probs = self._read([self._prompts(member) for member in members])  # [rows, vocabulary]

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def advance(self, rows: Tensor, tokens: Tensor, same_requests: bool) -> None:
        """Let row i be what was row `rows[i]`, followed by `tokens[i]`, and find the new `log_probs`.

        `same_requests` promises that each row belongs to the same request as before.
        """
        for state in self.states:
            state.reorder(rows, same_requests)
        self.tokens, self.limits = torch.cat([self.tokens[rows], tokens[:, None]], dim=1), self.limits[rows]
        self.log_probs = self._read([(member.tgt.tokens(tokens[:, None]), None) for member in self.members])

    def _sources(self, member: EnsembleMember) -> Sequences | None:
        rows = [member.src.row(request.src) for request in self.requests]
        return padded(rows, self.device) if rows[0] else None

    def _prompts(self, member: EnsembleMember) -> tuple[Tensor, Tensor]:
        """Padded on the left, and where they are not padding."""
        backwards = padded([member.tgt.row(request.prompt)[::-1] for request in self.requests], self.device)
        return backwards.ids.flip(1), backwards.segments.flip(1).bool()

    def _read(self, inputs: Sequence[tuple[Tensor, Tensor | None]]) -> Tensor:
        """Give each member its ids, with a mask if they are padded."""
        each = [
            member.tgt.scores(member.model.step(ids, state, present).log_softmax(-1))
            for member, state, (ids, present) in zip(self.members, self.states, inputs, strict=True)
        ]
        log_probs = mean_of(each, self.options)
        if log_probs[:, 0].isnan().any():
            raise DataError("the model's scores are not numbers. Use an earlier checkpoint, or -precision fp32.")
        return self.rules.apply(log_probs, self.tokens, self.limits)


def mean_of(each: list[Tensor], options: SearchOptions) -> Tensor:
    """An ensemble's log-probabilities, given those of its members."""
    if len(each) == 1:
        return each[0]
    if options.avg_raw_probs:
        return torch.stack(each).logsumexp(0) - math.log(len(each))
    return torch.stack(each).mean(0)


def padded(rows: list[list[int]], device: torch.device) -> Sequences:
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    return Sequences.padded(ids.to(device), torch.tensor([len(row) for row in rows], device=device))
