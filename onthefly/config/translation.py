"""The keys of `translate` and of `Translator`."""

import logging
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from onthefly.config.foreign.opennmt_translate import adapted
from onthefly.corpus.options import BadLines, PathText
from onthefly.options import Many, Options, Probability

log = logging.getLogger(__name__)
CONTINUATION_LIMIT = 250
OF_SCORING = ("max_input_length", "avg_raw_probs", "batch_size", "batch_type")  # among the keys of the search


class SearchOptions(Options):
    """How outputs are found."""

    beam_size: PositiveInt = 5
    """Hypotheses kept at each step, and never fewer than `n_best`. 1 is greedy search."""
    n_best: PositiveInt = 1
    """Outputs for each input line, on consecutive lines: the best ones, or so many samples."""
    length_penalty: Literal["avg", "wu", "none"] = "avg"
    """Divide the log-probability of L tokens, the end included, by L^alpha (`avg`) or ((5 + L) / 6)^alpha (`wu`)."""
    alpha: Annotated[float, Field(ge=-8, le=8)] = 1
    """The exponent of `length_penalty`. Higher values favour longer outputs."""
    min_length: NonNegativeInt = 0
    """The fewest tokens in an output."""
    max_length: PositiveInt | None = None
    """The most tokens in an output. Without it and `max_length_ratio`, the limit is 3 × the source's tokens + 50,
    or 250 for a language model."""
    max_length_ratio: NonNegativeFloat | None = None
    """Limit an output to this times the tokens of its source, plus 5. 0 is off."""
    max_input_length: PositiveInt = 1024
    """Of a longer line, only so many tokens are read, with a warning: a source's first, or a prompt's last."""
    random_sampling_topk: Annotated[int, Field(ge=-1)] = 0
    """Sample each token from this many of the likeliest, in place of beam search. -1 samples from all."""
    random_sampling_topp: Probability = 0
    """Sample each token from the fewest of the likeliest that together have this probability."""
    random_sampling_temp: NonNegativeFloat = 1
    """Divide the logits by this before sampling. 0 takes the likeliest token."""
    seed: Annotated[int, Field(ge=-1)] = 1
    """With a line's number, this decides its samples. -1 draws a seed and logs it."""
    ban_unk_token: bool = False
    """Never write `<unk>`."""
    block_ngram_repeat: NonNegativeInt = 0
    """Never write the same run of this many tokens twice in one output. 0 is off."""
    ignore_when_blocking: Many[str] = Field([])
    """Runs that hold one of these tokens may repeat."""
    avg_raw_probs: bool = False
    """Average the probabilities of an ensemble, not their logarithms."""
    batch_size: PositiveInt = 30
    """Input lines that are decoded together. It changes the speed and the memory, and the scores only by rounding."""
    batch_type: Literal["sents", "tokens"] = "sents"
    """The unit of `batch_size`. `tokens` bounds lines × the length of the longest."""

    @property
    def width(self) -> int:
        return max(self.beam_size, self.n_best)

    @property
    def samples(self) -> bool:
        return bool(self.random_sampling_topk or self.random_sampling_topp)

    def length_divisor(self, length: int) -> float:
        return {"avg": length, "wu": (5 + length) / 6, "none": 1}[self.length_penalty] ** self.alpha

    def limit(self, source_length: int | None) -> int:
        """The most tokens in the output for a source of this length. A language model has no source."""
        limits = [self.max_length] if self.max_length else []
        if source_length is not None and self.max_length_ratio:
            limits.append(int(self.max_length_ratio * source_length) + 5)
        default = CONTINUATION_LIMIT if source_length is None else 3 * source_length + 50
        return max(min(limits, default=default), self.min_length)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.max_length and self.min_length > self.max_length:
            raise ValueError(f"min_length is {self.min_length}, but max_length is {self.max_length}. Lower it")
        return self


class TranslatorOptions(SearchOptions):
    """Where the model runs, and how text reaches it."""

    transforms_from: str | None = None
    """The corpus of the training config whose transforms to apply. Needed if their tags or tokenizers differ."""
    src_lang: str | None = None
    """The language of the input. With `tgt_lang` it picks the tags that training used for these two."""
    tgt_lang: str | None = None
    """The language to translate into. Either may be left out if it makes no difference to the tags."""
    trust: Many[str] = Field([])
    """Your own transforms, as `file.py:function`, that the checkpoint may import."""
    gpu: Annotated[int, Field(ge=-1)] = -1
    """The number of the GPU to use. -1 is the CPU."""
    device: Literal["cpu", "cuda"] | None = None
    """Left out, it is `cuda` if `gpu` is given, and otherwise `cpu`."""
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    """Precision of the arithmetic."""

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda" if self.device else self.gpu >= 0

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if self.transforms_from and (self.src_lang or self.tgt_lang):
            raise ValueError("transforms_from and the languages both choose the tags. Give only one of them")
        return self


class TranslateOptions(TranslatorOptions):
    """Every key of `onthefly translate`."""

    model: Annotated[Many[PathText], Field(min_length=1)]
    """The checkpoint. Several are an ensemble, and their vocabularies may differ only in tags."""
    src: PathText = "-"
    """The raw text to translate, compressed or not. `-` is standard input."""
    output: PathText | None = None
    """The file to write. `-` is standard output. Left out, it is that for standard input, and otherwise `pred.txt`."""
    with_score: bool = False
    """Add a tab and the score to each output line."""
    bad_lines: BadLines = "error"
    """What a line that is not UTF-8 does: stop with an `error`, or `skip` it and write a blank line for it."""
    shard: str | None = None
    """`i/n` translates only part i of n equal runs of lines, from 1. The outputs in order make up the whole."""
    resume: bool = False
    """Keep the finished lines of `output`, and continue after them."""
    overwrite: bool = False
    """Start again although `output` is the unfinished work of an earlier run."""
    transforms: Many[str | dict[str, Any]] = Field([])
    """Your own transforms in this list are trusted. It has no other effect: the checkpoint's are applied."""

    @property
    def destination(self) -> str:
        return self.output or ("-" if self.src == "-" else "pred.txt")

    @property
    def part(self) -> tuple[int, int]:
        """The i and the n of `shard`."""
        number, count = (self.shard or "1/1").split("/")
        return int(number), int(count)

    @model_validator(mode="before")
    @classmethod
    def _adapt(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        return adapted(values, cls.model_fields)

    @model_validator(mode="after")
    def _note_inert_keys(self) -> Self:
        if self.samples and self.beam_size > 1 and "beam_size" in self.model_fields_set:
            log.warning("beam_size has no effect on sampling. n_best sets the number of samples.")
        if not self.samples and self.random_sampling_temp != 1:
            log.warning("random_sampling_temp has no effect without random_sampling_topk or random_sampling_topp.")
        return self

    @field_validator("shard")
    @classmethod
    def _check_shard(cls, shard: str | None) -> str | None:
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", shard or "1/1")
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise ValueError(f'"{shard}" is not i/n with i from 1 to n. Four shards are 1/4, 2/4, 3/4 and 4/4')
        return shard


class ScoreOptions(TranslateOptions):
    """`onthefly score` has this key, and those of translation that do not concern the search. It writes to standard
    output unless `output` is given."""

    tgt: PathText | None = None
    """The targets to score, line-parallel to `src`. A language model without `prompt` or `chat` scores `src` alone."""

    @property
    def destination(self) -> str:
        return self.output or "-"

    @model_validator(mode="before")
    @classmethod
    def _adapt(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        values = adapted(values, cls.model_fields)
        search = {*SearchOptions.model_fields, "with_score"} - set(OF_SCORING)
        if idle := sorted(values.keys() & search):
            log.warning("No effect on scoring: %s", ", ".join(idle))
        if values.get("tgt") == "-" == values.get("src", "-"):
            raise ValueError("src and tgt cannot both be standard input. Give a file")
        return {key: value for key, value in values.items() if key not in search}
