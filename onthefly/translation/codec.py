"""Raw text to ids and back, for translation: the transforms of a corpus, without its files."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from onthefly.chain.assets import Assets
from onthefly.chain.chain import RUNS_IN, Chain, finished
from onthefly.chain.chunk import Chunk
from onthefly.chain.step import Step, frame_of
from onthefly.chain.tally import Tally
from onthefly.chain.text import from_bytes, is_text, tag
from onthefly.chain.transform import Context
from onthefly.config.chains import languages_of, listed, steps_of
from onthefly.config.problems import suggest
from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import UNK
from onthefly.tokens.scheme import UNSEGMENTED, Pair, SideName
from onthefly.tokens.symbols import Symbols
from onthefly.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)
SAMPLING_OPTIONS = ("_subword_alpha", "_subword_nbest", "seg_n_samples")  # these do nothing in translation
PLACEHOLDER = UNK  # stands for the target, to show what the transforms put around it


class Codec:
    """`trusted` lists the user's own transforms that may be imported. A checkpoint alone never runs code.

    The transforms have the options of `stage`: by default the last, in which training ended.
    """

    def __init__(
        self,
        config: Config,
        vocabs: Pair[Vocabulary],
        assets: Assets,
        corpus: str | None = None,
        trusted: Collection[str] = (),
        stage: int = -1,
    ) -> None:
        name = corpus or _only_choice(config, trusted)
        if name not in config.data:
            choices = f"{suggest(name, config.data)} It has {', '.join(sorted(config.data))}."
            raise ConfigError(f'-transforms_from: the model has no corpus "{name}".{choices}')
        self._config, self._vocabs, self._told = config, vocabs, False
        self._symbols = Symbols([*vocabs.src.reserved, *vocabs.tgt.reserved])
        context = Context(
            "translate", self._symbols, assets, UNSEGMENTED, vocabs, has_target=False, specials=config.default_specials
        )
        context = replace(context, start_token=config.decoder_start_token, language_model=not config.has_target)
        steps = _trusted_steps(config, name, trusted, stage)
        self.corpus, self.steps, self.assets = name, steps, assets
        self._chain = Chain(name, steps, context)
        self.keeps_whitespace = self._chain.keeps_whitespace
        self.start = vocabs.tgt.start(config.decoder_start_token) * frame_of(steps, config.decoder_start_token)[0]
        self._encoders = Pair(*(vocabulary.encoder(self._symbols) for vocabulary in vocabs))
        self.target_prefix = self._target_prefix() if config.has_target else []

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """The ids of each line. A blank line, or one that a transform drops, has none."""
        chunk, ids = self._transformed(lines), list[list[int]]([] for _ in lines)
        if 0 < (limit := self._config.src_seq_length_trunc) < chunk.src.lengths.max(initial=0):
            if not self._told:
                log.warning(
                    "Only the first %d tokens of a line are read, as the model has src_seq_length_trunc.", limit
                )
            chunk, self._told = chunk.truncated(limit, 0), True
        rows = chunk.src.with_values(self._encoders.src(chunk.src.values)).lists()
        for line, row in zip((chunk.line - 1).tolist(), rows, strict=True):
            ids[line] += row
        return ids

    def decode(self, ids: Sequence[int]) -> str:
        """The text of a model's output."""
        tokens = [self._vocabs.tgt.tokens[number] for number in ids]
        side: SideName = "tgt" if self._config.has_target else "src"
        for _, transform in reversed(self._chain.transforms):
            tokens = transform.undo(side, tokens)
            if transform.swaps_sides:
                side = "src" if side == "tgt" else "tgt"
        return " ".join(tokens)

    def _transformed(self, lines: Sequence[str]) -> Chunk:
        self._symbols.trim()
        text = Pair(Ragged.from_strings(lines), Ragged.from_strings([""] * len(lines)))
        rows = np.arange(len(lines))
        zeros = np.zeros_like(rows)
        src, placeholder = self._chain.side_of(text.src), self._symbols.reserved[PLACEHOLDER]
        unknown = Ragged.empty(len(lines)).framed([placeholder], [])
        if is_text(src):
            unknown = from_bytes([tag(placeholder)] * len(lines))
        chunk = Chunk(src, unknown, rows + 1, zeros, Random.from_key(0, zeros), rows, text, {})
        # The input goes to the side that ends up as the source, which is how `reverse` is skipped.
        chunk = chunk.keep(chunk.src.lengths > 0)
        chunk = chunk.swapped() if self._chain.swaps_from(0) else chunk
        return finished([("read", chunk), *self._chain.run(chunk, Tally())])

    def _target_prefix(self) -> list[int]:
        tgt, placeholder = self._transformed(["a"]).tgt.values, self._symbols.reserved[PLACEHOLDER]
        before = tgt[: tgt.tolist().index(placeholder)] if placeholder in tgt else tgt[:0]
        return [int(number) for number in self._encoders.tgt(before)]


def _trusted_steps(config: Config, corpus: str, trusted: Collection[str], stage: int = -1) -> list[Step]:
    needed = [name for name, _, _ in listed(config, corpus) if ":" in name and name not in trusted]
    if needed:
        raise ConfigError(
            f'corpus "{corpus}" was trained with the transform {needed[0]}, which is code from outside the '
            f"checkpoint. To import it, pass -trust {needed[0]}"
        )
    return steps_of(config, corpus, stage % config.stages)


def treatment(config: Config, corpus: str, trusted: Collection[str]) -> str:
    """It is equal for corpora that treat text alike in translation."""
    found, swapped = [], False
    for step in reversed(_trusted_steps(config, corpus, trusted)):
        if step.kind.swaps_sides:
            swapped = not swapped
        elif "translate" in RUNS_IN[step.kind.when]:
            found.append((step.name, _fixed_options(step, swapped)))
    return repr(found)


def tags_of(config: Config, corpus: str, trusted: Collection[str]) -> set[str]:
    """The tokens that the transforms of a corpus reserve, leaving out noise."""
    steps = [step for step in _trusted_steps(config, corpus, trusted) if "translate" in RUNS_IN[step.kind.when]]
    return {token for step in steps for token in step.kind.reserves(step.options)}


def _only_choice(config: Config, trusted: Collection[str]) -> str:
    """Any training corpus, if they all treat text alike in translation."""
    names = config.names("train")
    if len({treatment(config, name, trusted) for name in names}) > 1:
        has_languages = len({languages_of(config, name) for name in names}) > 1
        raise ConfigError(
            f"the model's corpora have different tags or tokenizers. {'Give -src_lang and -tgt_lang. ' * has_languages}"
            f"{'Or choose' if has_languages else 'Choose'} one with -transforms_from: {', '.join(names)}"
        )
    return names[0]


def _fixed_options(step: Step, swapped: bool) -> dict[str, object]:
    """Named after the sides as they end up, if those are `swapped` later on."""
    values, other = dict(step.options), {"src_": "tgt_", "tgt_": "src_"} if swapped else {}
    return {
        key: values.get(other.get(key[:4], key[:4]) + key[4:], value)
        for key, value in values.items()
        if not key.endswith(SAMPLING_OPTIONS)
    }
