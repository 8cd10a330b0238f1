"""The OpenNMT Tokenizer as a transform: pyonmttok splits and marks, and our kernels make the subwords."""

import ast
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from onthefly.errors import ConfigError
from onthefly.subwords.learn import ModelKind
from onthefly.subwords.onmt.bpe import OnmtBpe
from onthefly.subwords.onmt.segmenters import CASE_MARKUP, BpeTokens, Bytes, SpmTokens, Tokens
from onthefly.subwords.sentencepiece.model import SpmModel
from onthefly.subwords.sentencepiece.transform import SpmSegmenter
from onthefly.subwords.tokenizer import (
    AlphaOptions,
    NbestOptions,
    Segmenter,
    SubwordModelOptions,
    ThresholdOptions,
    Tokenizer,
    WhitespaceOptions,
    require_words,
)
from onthefly.tokens.scheme import JOINER, SIDES, SPACER, Pair, Scheme, SideName

# The library would read these files itself, and sample with a generator that cannot be keyed.
OWN_KEYS = ("bpe_", "sp_", "vocabulary")


def _parse_settings(value: Any) -> Any:
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value.strip())
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            raise ValueError("it must be a literal such as \"{'mode': 'space', 'joiner_annotate': True}\"") from None
    for key in value if isinstance(value, dict) else ():
        if str(key).startswith(OWN_KEYS):
            raise ValueError(f"set {key} with the keys src_subword_* and tgt_subword_*")
        if key == "case_feature" and value[key]:
            raise ValueError("there are no word features, so use case_markup in place of case_feature")
        if key == "joiner" and not (isinstance(value[key], str) and value[key]):
            raise ValueError("joiner must be some text")
    return value


Settings = Annotated[dict[str, Any], BeforeValidator(_parse_settings)]


class OnmtTokenize(Tokenizer):
    """Splits text as pyonmttok does, with an optional BPE or SentencePiece model that samples in training. Needs the
    `onmt` extra.
    """

    name = "onmt_tokenize"

    class Options(WhitespaceOptions, ThresholdOptions, NbestOptions, AlphaOptions, SubwordModelOptions):
        src_subword_type: Literal["none", "bpe", "sentencepiece"] = "none"
        """The kind of model in `src_subword_model`."""
        tgt_subword_type: Literal["none", "bpe", "sentencepiece"] = "none"
        """The same for the target."""
        src_onmttok_kwargs: Settings = {"mode": "none"}  # noqa: RUF012
        """The arguments of `pyonmttok.Tokenizer` for the source: a mapping, or a Python literal in a string."""
        tgt_onmttok_kwargs: Settings = {"mode": "none"}  # noqa: RUF012
        """The same for the target."""
        gpt2_pretok: bool = False
        """Spell the text in GPT-2's alphabet of bytes first. Only with this can `whitespace` be `keep`."""

    @classmethod
    def reserves(cls, options: Any) -> Iterable[str]:
        return CASE_MARKUP if any(_settings(options, side).get("case_markup") for side in SIDES) else ()

    @classmethod
    def schemes(cls, options: Any, before: Pair[Scheme]) -> Pair[Scheme]:
        after = Pair(_scheme(options, "src"), _scheme(options, "tgt"))
        require_words(cls.name, before)
        if cls.keeps_whitespace(options) and not options.gpt2_pretok:
            raise ConfigError(
                "onmt_tokenize keeps white space only with gpt2_pretok. Set that, or whitespace: collapse."
            )
        return after

    @classmethod
    def learnable(cls, options: Any) -> ModelKind | None:
        return None if options.src_subword_type == "none" else options.src_subword_type

    @classmethod
    def before_model(cls, options: Any) -> dict[str, Any] | None:
        if _is_plain_sentencepiece(options, "src"):
            return None
        unmarked = dict.fromkeys(("joiner_annotate", "joiner_new", "spacer_annotate", "spacer_new"), False)
        settings = {f"{side}_onmttok_kwargs": _settings(options, side) | unmarked for side in SIDES}
        return {"gpt2_pretok": True, "whitespace": options.whitespace} if options.gpt2_pretok else settings

    def needs_model(self, side: SideName) -> bool:
        return bool(self.option(side, "subword_type") != "none")

    def segmenter(self, side: SideName) -> Segmenter:
        kind, path, settings = self.option(side, "subword_type"), self.model_path(side), _settings(self.options, side)
        context, byte_level = self.context, self.options.gpt2_pretok
        if byte_level and (kind == "sentencepiece" or settings != {"mode": "space"}):
            raise ConfigError(f"gpt2_pretok works with BPE and the mode none only. Remove {side}_onmttok_kwargs.")
        if kind == "none":
            return Bytes(context, None, 0.0) if byte_level else Tokens(context, settings)
        if kind == "bpe":
            merges, dropout = OnmtBpe.load(context, path, byte_level), self.alpha(side)
            return Bytes(context, merges, dropout) if byte_level else BpeTokens(context, settings, merges, dropout)
        model = SpmModel.load(context, path)
        if _is_plain_sentencepiece(self.options, side):
            return SpmSegmenter(model, self.nbest(side), self.alpha(side))
        return SpmTokens(context, settings, model, self.nbest(side), self.alpha(side))


def _settings(options: Any, side: SideName) -> dict[str, Any]:
    """In the mode `none` the library takes a line for one token, but spaces separate tokens here."""
    settings = getattr(options, f"{side}_onmttok_kwargs")
    return dict(settings) | ({"mode": "space"} if settings.get("mode", "none") == "none" else {})


def _is_plain_sentencepiece(options: Any, side: SideName) -> bool:
    settings = getattr(options, f"{side}_onmttok_kwargs")
    plain = (
        settings.get("mode", "none") == "none"
        and not settings.get("joiner_annotate")
        and not settings.get("spacer_new")
    )
    return plain and getattr(options, f"{side}_subword_type") == "sentencepiece"


def _scheme(options: Any, side: SideName) -> Scheme:
    settings = _settings(options, side)
    if options.gpt2_pretok:
        return Scheme("bytes", starts="Ġ")
    if settings.get("joiner_annotate"):
        joiner = settings.get("joiner", JOINER.continues)
        return Scheme(JOINER.name, continues=joiner, continued=joiner)
    if settings.get("spacer_annotate") or _is_plain_sentencepiece(options, side):
        return SPACER
    return Scheme("unmarked")
