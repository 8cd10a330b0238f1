"""The keys that shape the stream of batches."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from onthefly.corpus.options import CorpusFiles
from onthefly.options import Many, Options, Probability
from onthefly.tokens.reserved import SPECIALS
from onthefly.user_code import name_of


def _named(entry: Any) -> Any:
    return name_of(entry) if callable(entry) else entry


TransformList = Many[Annotated[str | dict[str, dict[str, Any] | None], BeforeValidator(_named)]]


def transform_names(values: Mapping[str, Any]) -> dict[str | None, list[str]]:
    """What a config that may be invalid seems to list: at the top level, under None, and for each corpus."""
    top = [*_names_in(values.get("transforms"))]
    corpora = values["data"] if isinstance(values.get("data"), dict) else {}
    return {None: top} | {
        name: [*_names_in(entry["transforms"])] if isinstance(entry, dict) and "transforms" in entry else top
        for name, entry in corpora.items()
    }


def _names_in(listed: Any) -> Iterator[str]:
    if isinstance(listed, list | dict):
        for entry in listed:
            yield from _names_in(entry)
    elif listed:
        with suppress(ValueError):  # a function without a name, which validation reports
            yield str(_named(listed))


class CorpusConfig(CorpusFiles, extra="allow"):
    """One entry of `data`. Its other keys are options of its transforms."""

    weight: Many[NonNegativeFloat] = Field([1.0])
    """The corpus's part in the mix, or one for each stage of `schedule`. 0 pauses it."""
    transforms: TransformList | None = None
    """Replaces the top-level list; `[]` means none."""
    split: Literal["train", "valid"] | None = None
    """`valid` makes this a validation set. That is the default for a corpus named `valid`."""
    shuffle: bool = True
    """If false, lines are drawn in file order."""
    reverse: bool = False
    """Swap the two sides, and `src_lang` with `tgt_lang`, before the transforms."""
    dedup: Literal["pair", "src", "tgt"] | None = None
    """Keep only the first of the lines that have the same `pair`, `src` or `tgt`, in all shards. The sides are those
    of the files, whatever `reverse` says. Lines are the same if their words are, or their bytes if the tokenizer keeps
    white space."""
    decontaminate: bool = False
    """Drop a line if either side is any side of a line of a validation set or of `path_test`, ignoring case,
    punctuation and spacing. A side that is nothing but punctuation must have the same punctuation. The sides of a
    conversation are the first message of the user and the first of the assistant."""

    def weight_at(self, stage: int) -> float:
        return self.weight[stage if len(self.weight) > 1 else 0]


def _as_files(entry: Any) -> Any:
    return entry if isinstance(entry, Mapping | CorpusFiles) else {"path_src": entry}


TestFiles = Many[Annotated[CorpusFiles, BeforeValidator(_as_files)]]


class UntilEpochs(Options):
    """An entry of `schedule` that ends its stage when a corpus has supplied so many epochs in it."""

    corpus: str
    epochs: PositiveFloat


class MixOptions(Options):
    """Mixing and shuffling."""

    transforms: TransformList = Field([])
    """The transforms of every corpus that lists none, in order: a name, `{name: {option: value}}` or `file.py:fn`."""
    seed: Annotated[int, Field(ge=-1)] = 1
    """Decides the order, the noise and the model's initial weights. -1 draws a seed, logs it and saves it."""
    schedule: Many[PositiveInt | UntilEpochs] = Field([])
    """Where each stage but the last ends: after an update, or after `{corpus: NAME, epochs: N}`."""
    until: UntilEpochs | None = None
    """Where the last stage ends, and with it the stream: after `{corpus: NAME, epochs: N}`."""
    mixing: Annotated[str, BeforeValidator(_named)] = "weighted"
    """`weighted`, `temperature`, `sequential`, or a function of your own as `file.py:function`."""
    mixing_temperature: PositiveFloat = 5.0
    """With `mixing: temperature`, shares follow weight × size^(1 / this)."""
    weight_unit: Literal["lines", "tokens"] = "lines"
    """Whether weights are shares of lines or of tokens."""
    epochs: NonNegativeInt = 0
    """End the stream after this many epochs of each corpus. 0 is endless."""
    shuffle_block: NonNegativeInt = 0
    """Shuffle blocks of this many neighbouring lines. 0 means 1, or 128 in a corpus of over 16 million lines."""
    reverse: bool = False
    """Reverse every parallel corpus, and swap the subword models and the vocabularies."""
    skip_empty_level: Literal["silent", "warning", "error"] = "warning"
    """What to do about an example with an empty side, besides dropping and counting it."""

    @field_validator("schedule")
    @classmethod
    def _check_schedule(cls, schedule: list[int | UntilEpochs]) -> list[int | UntilEpochs]:
        updates = [entry for entry in schedule if isinstance(entry, int)]
        if any(earlier >= later for earlier, later in pairwise(updates)):
            raise ValueError(f"it must ascend, but it has {updates}. Its numbers count updates from the start")
        return schedule

    @property
    def stages(self) -> int:
        return len(self.schedule) + 1

    @property
    def stream_ending(self) -> str:
        """The key that ends the stream, in words; empty if it is endless."""
        if self.until:
            return f"until: {{corpus: {self.until.corpus}, epochs: {self.until.epochs:g}}}"
        return f"epochs: {self.epochs}" if self.epochs else ""


class BatchOptions(Options):
    """Batches."""

    model_task: Literal["seq2seq", "lm"] = "seq2seq"
    """`lm` gives batches without a source. Their one side takes the `src_*` options."""
    batch_type: Literal["sents", "tokens"] = "sents"
    """The unit of `batch_size`. `tokens` bounds rows × the longer of the two padded widths."""
    batch_size: PositiveInt = 64
    """The size of a batch, per rank."""
    valid_batch_size: PositiveInt | None = None
    """The size of a validation batch. The default is `batch_size`."""
    batch_size_multiple: PositiveInt = 1
    """Round the number of rows down to a multiple of this, unless that leaves none."""
    bucket_size: PositiveInt = 32768
    """The most lines that are transformed and sorted by length together. Unless it is set, a bucket also has at most
    about 12 MB of text."""
    accum_count: Many[PositiveInt] = Field([1])
    """Batches per rank in one update."""
    accum_steps: Many[NonNegativeInt] = Field([0])
    """The update after which each entry of `accum_count` applies."""
    src_seq_length_trunc: NonNegativeInt = 0
    """After the transforms, keep only this many source tokens. 0 keeps all."""
    tgt_seq_length_trunc: NonNegativeInt = 0
    """Likewise for the target, not counting `<s>` and `</s>`."""
    pack: NonNegativeInt = 0
    """Fill rows of this length with several examples each, and give segment ids and positions. 0 is off."""
    pack_mode: Literal["whole", "split", "concat"] = "whole"
    """`whole` drops an example that is longer than a row. `split` cuts only those, and fits the parts into rows.
    `concat` joins all examples end to end and cuts at each row's end. Both need `model_task: lm`."""
    fixed_shape: bool = False
    """Pad all batches to one shape, with empty rows if need be. Rows are as wide as `pack`, or else as
    `src_seq_length_trunc` and `tgt_seq_length_trunc`, with two more places in `batch.tgt` for its start and end."""
    dynamic_dict: bool = False
    """Add `batch.src_copy` and `batch.tgt_copy`: ids in a vocabulary of each example's own source tokens."""

    @model_validator(mode="after")
    def _check_batching(self) -> Self:
        steps = self.accum_steps
        if len(steps) != len(self.accum_count) or steps[:1] != [0] or sorted(steps) != steps:
            raise ValueError("accum_steps must ascend from 0 and have one entry for each entry of accum_count")
        if self.batch_type == "tokens" and self.pack > self.batch_size:
            raise ValueError(
                f"pack: a row of {self.pack} tokens does not fit in batch_size, {self.batch_size}. Raise that"
            )
        if self.dynamic_dict and (self.pack or self.model_task == "lm"):
            raise ValueError("dynamic_dict needs one source in each row. Remove it, or remove pack and model_task: lm")
        return self

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        if self.pack_mode != "whole" and not self.pack:
            raise ValueError(f"pack_mode: {self.pack_mode} needs the length of a row. Add it, as in pack: 2048")
        if self.pack_mode != "whole" and self.has_target:
            raise ValueError(
                f"pack_mode: {self.pack_mode} cuts examples, but a pair has no known place to cut. "
                "Remove it, or set model_task: lm"
            )
        if not self.fixed_shape:
            return self
        limits = ["src_seq_length_trunc", "tgt_seq_length_trunc"][: 1 + self.has_target]
        if not self.pack and not all(getattr(self, key) for key in limits):
            raise ValueError(f"fixed_shape needs the width of a row. Set pack, or {' and '.join(limits)}")
        if self.valid_batch_size not in (None, self.batch_size):
            raise ValueError("fixed_shape gives validation the shape of training. Remove valid_batch_size")
        if not self.fixed_rows:
            raise ValueError(f"fixed_shape: a row does not fit in batch_size, {self.batch_size}. Raise that")
        return self

    def fixed_width(self, side: str) -> int:
        """The width of `batch.src` or `batch.tgt` with `fixed_shape`."""
        limit = self.tgt_seq_length_trunc if side == "tgt" and self.has_target else self.src_seq_length_trunc
        return self.pack or limit + 2 * (side == "tgt")  # a target has at most a start and an end token more

    @property
    def fixed_rows(self) -> int:
        """The rows of a batch with `fixed_shape`."""
        width = max(map(self.fixed_width, ("src", "tgt"))) if self.batch_type == "tokens" else 1
        rows = self.batch_size // width
        return rows - rows % self.batch_size_multiple or rows

    @property
    def has_target(self) -> bool:
        """Whether examples have two sides, rather than the one of a language model."""
        return self.model_task != "lm"

    def accumulation(self, update: int) -> int:
        """Batches per rank in the update that follows `update` completed ones."""
        return self.accum_count[bisect_right(self.accum_steps, update) - 1]


class VocabularyOptions(Options):
    """Vocabularies."""

    src_vocab: str | None = None
    """The file that `build_vocab` writes and training reads. Without it, tokens are counted at each start."""
    tgt_vocab: str | None = None
    """Likewise for the target. Not used with `share_vocab`."""
    share_vocab: bool = False
    """One vocabulary for both sides, in `src_vocab`. The source's subword model then serves the target by default."""
    src_vocab_size: NonNegativeInt = 32768
    """The most tokens to load, reserved ones included. A tokenizer's single characters are spared. 0 is no limit."""
    tgt_vocab_size: NonNegativeInt = 32768
    """Likewise for the target."""
    src_words_min_frequency: NonNegativeInt = 0
    """Load only tokens with at least this count. A tokenizer's single characters are spared."""
    tgt_words_min_frequency: NonNegativeInt = 0
    """Likewise for the target."""
    vocab_size_multiple: PositiveInt = 8
    """Add fillers until the size is a multiple of this."""
    default_specials: Many[str] = Field(list(SPECIALS))
    """The first tokens, in order. Add tags that stand in your corpora here to reserve them."""
    decoder_start_token: str = "<s>"
    """The token that begins each target: one of `default_specials`, or `''` for none."""
    max_unknown_rate: Probability | None = None
    """Stop at the start if the vocabulary lacks a larger share of the tokens: by default 0.5, or 0.1 of pieces."""

    @model_validator(mode="after")
    def _check_start_token(self) -> Self:
        if self.decoder_start_token not in ("", *SPECIALS, *self.default_specials):
            raise ValueError("decoder_start_token must be one of default_specials, or '' for none")
        return self


class CountingOptions(Options):
    """`build_vocab`, and samples."""

    n_sample: Annotated[int, Field(ge=-1)] = 0
    """`build_vocab` counts this many lines of each corpus (0 or -1: all). `train` writes as many samples and exits."""
    num_threads: PositiveInt | None = None
    """Processes that count. The default is one for each core, up to 8, and fewer for a small corpus."""
    learn_subwords: bool = False
    """Learn one subword model for both sides before counting, and write it to `src_subword_model`."""
    learn_subwords_size: PositiveInt = 32000
    """The number of BPE merges or of SentencePiece pieces to learn."""
    learn_subwords_lines: PositiveInt = 1_000_000
    """The most examples to learn from. They are drawn by weight."""
    learn_subwords_options: dict[str, Any] = Field({})
    """Passed on to SentencePiece or subword-nmt, as in `{byte_fallback: true}`."""
    src_subword_type: Literal["none", "bpe", "sentencepiece"] = "none"
    """The kind of model that `onmt_tokenize` reads, and that is learned for it."""
    save_data: str | None = None
    """Samples go to the folder `sample` beside this path."""
    dump_samples: bool = False
    """Make `build_vocab` write samples of what it counted."""
    overwrite: bool = False
    """Allow replacing vocabularies, subword models and checkpoints."""


class PipeOptions(Options):
    """The lines that `onthefly stream` writes."""

    stream_alignments: bool = True
    """Write the column of alignments, if any corpus has them."""
    stream_pieces: bool = True
    """If false, write the text that SentencePiece's pieces spell, for a trainer that applies the same model. The
    alignments still count pieces, so do not sample them."""


class RuntimeOptions(Options):
    """Processes. These never change the stream."""

    num_workers: NonNegativeInt = 2
    """Producer processes for each `Loader`, or in `train` for each machine. 0 builds in the training process."""
    queue_size: PositiveInt = 40
    """The dealer fills each rank's queue until it holds this many batches."""
    producer_timeout: PositiveFloat = 600
    """Seconds to wait for one bucket before its producer is replaced."""
    rank_timeout: PositiveFloat = 120
    """Seconds without a heartbeat after which a rank that shares the work counts as lost. A busy rank still beats."""
    output: Literal["torch", "numpy"] = "torch"
    """The type of a batch's arrays. `numpy` does not import torch."""
