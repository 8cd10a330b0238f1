"""A Hugging Face tokenizer as a transform, with that tokenizer's own ids."""

from dataclasses import dataclass
from typing import Any, Literal

from onthefly.chain.assets import Assets
from onthefly.chain.chunk import Chunk
from onthefly.chain.tally import TYPED
from onthefly.chain.text import Stretches
from onthefly.errors import ConfigError
from onthefly.subwords.huggingface.encoder import LibraryEncoder
from onthefly.subwords.huggingface.file import TokenizerFile
from onthefly.subwords.huggingface.model import HuggingFaceModel, is_plain_word
from onthefly.subwords.joining import join_between_tags
from onthefly.subwords.tokenizer import (
    AlphaOptions,
    NbestOptions,
    Segmenter,
    SubwordModelOptions,
    Tokenizer,
    WhitespaceOptions,
)
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.reserved import UNK, is_marker
from onthefly.tokens.scheme import SIDES, Scheme, SideName, sides_of
from onthefly.tokens.vocabulary import Vocabulary


class HuggingFace(Tokenizer):
    """Splits text with a Hugging Face tokenizer and uses its ids, so no vocabulary is built. `src_subword_model` is a
    `tokenizer.json`, its folder or a name on the hub. Unigram models can sample, and byte-level BPE drops merges
    with `src_subword_alpha`. Needs the `huggingface` extra.
    """

    name = "huggingface"
    scheme = Scheme("huggingface")

    class Options(WhitespaceOptions, NbestOptions, AlphaOptions, SubwordModelOptions):
        whitespace: Literal["keep", "collapse"] = "keep"
        """`keep` gives the tokenizer the text unchanged, and `collapse` its words with single spaces between them.
        Alignments link words, so in a config with `path_align` the default is `collapse`."""

    @classmethod
    def own_vocabulary(cls, options: Any, assets: Assets, side: SideName) -> Vocabulary | None:
        return tokenizer_file(options, assets, side).vocabulary

    @classmethod
    def revision(cls, options: Any, assets: Assets) -> Any:
        """What the files beside `tokenizer.json` change."""
        found: list[Any] = []
        for file in (tokenizer_file(options, assets, side) for side in SIDES):
            ids, usual = ((each.pad, each.bos, each.eos) for each in (file.vocabulary, file.by_usual_names))
            found += [ids] * (ids != usual)
            found += [file.templates, file.named] * bool(file.templates and cls.keeps_whitespace(options))
        return found

    def model_path(self, side: SideName) -> str:
        return super().model_path(side) or super().model_path("src")

    def segmenter(self, side: SideName) -> Segmenter:
        file, context = tokenizer_file(self.options, self.context.assets, side), self.context
        as_text = frozenset(self._as_text(file))
        model = context.shared((HuggingFace, file.name, as_text), lambda: HuggingFaceModel(context, file, as_text))
        nbest, alpha = self.nbest(side), self.alpha(side)
        if isinstance(file.spec["model"]["vocab"], list):
            return HuggingFaceSegmenter(model, context.templated, nbest, alpha)
        if nbest != 1:
            raise ConfigError(
                f"{file.name} is no Unigram model, so it cannot sample among its best segmentations. "
                f"Remove {side}_subword_nbest."
            )
        if alpha and isinstance(model.encoder, LibraryEncoder):
            raise ConfigError(
                f"{file.name} cannot drop merges, as it goes through the tokenizers library, whose dropout could not "
                f"be resumed. Remove {side}_subword_alpha."
            )
        if alpha and not context.on_text:
            raise ConfigError(f"BPE-dropout needs whitespace: keep. Set that, or remove {side}_subword_alpha.")
        return HuggingFaceSegmenter(model, context.templated, dropout=alpha)

    def spells_out(self, token: str) -> bool:
        return is_plain_word(tokenizer_file(self.options, self.context.assets, "src"), token)

    def is_tag(self, token: str) -> bool:
        """The tokenizer finds its own tokens, wherever they stand."""
        return (
            is_marker(token)
            and token != UNK
            and token not in tokenizer_file(self.options, self.context.assets, "src").added
        )

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        for side in sides_of(self.context.has_target) if self.context.on_text and not self.context.templated else ():
            file, text = tokenizer_file(self.options, self.context.assets, side), chunk.side(side).values.tobytes()
            for token in {each.tokens[each.eos] for each in (file.vocabulary, file.by_usual_names)}:
                if is_marker(token) and token in file.added and token not in self.context.specials:
                    self.context.counts[TYPED + token] += text.count(token.encode())
        return super().__call__(chunk, random)

    def _as_text(self, file: TokenizerFile) -> set[str]:
        """The added tokens that text cannot spell. Beside a template that is every special one."""
        if not self.context.on_text:
            return file.delimiters
        if self.context.templated:
            return file.delimiters | file.turn_tokens | set(file.specials) | self.context.turn_tokens
        return (file.delimiters | file.turn_tokens) - {token for token in self.context.specials if is_marker(token)}


@dataclass(frozen=True)
class HuggingFaceSegmenter(Segmenter):
    model: HuggingFaceModel
    masked: bool
    nbest: int = 1
    alpha: float = 0
    dropout: float = 0

    def __call__(self, side: Ragged, random: Random) -> Ragged:
        return self._sampled(self.model.of_words(side), random)

    def of_text(self, stretches: Stretches, random: Random, masked: bool) -> Ragged:
        return self._sampled(self.model.of_text(stretches, self.dropout, random, masked), random)

    def spell(self, pieces: list[str]) -> str:
        return self.model.spell(pieces)

    def join(self, pieces: list[str]) -> list[str]:
        return join_between_tags(self.model.symbols, pieces, self.spell)

    def _sampled(self, pieces: Ragged, random: Random) -> Ragged:
        return pieces if self.nbest == 1 else self.model.resampled(pieces, random, self.nbest, self.alpha, self.masked)


def tokenizer_file(options: Any, assets: Assets, side: SideName) -> TokenizerFile:
    if not options.src_subword_model:
        raise ConfigError("the transform huggingface needs a tokenizer. Set src_subword_model.")
    return TokenizerFile.of(assets, getattr(options, f"{side}_subword_model") or options.src_subword_model)
