"""Transforms that write a language model's text from a template, and mark what the model should learn."""

import re
from collections.abc import Sequence
from string import Formatter
from typing import Annotated

import numpy as np
from pydantic import Field, field_validator

from onthefly.chain.chunk import Chunk
from onthefly.chain.text import CUT, LEARN, TAG, from_bytes, to_bytes
from onthefly.chain.transform import Context, Transform
from onthefly.errors import ConfigError, DataError
from onthefly.files import decode
from onthefly.subwords.huggingface.conversations import Conversations, TurnTokens
from onthefly.subwords.huggingface.file import TokenizerFile
from onthefly.subwords.huggingface.transform import HuggingFace
from onthefly.subwords.joining import NEWLINE
from onthefly.tokens.ragged import Ragged
from onthefly.tokens.random import Random
from onthefly.tokens.scheme import SideName
from onthefly.transforms.tags import Languages

PLACEHOLDERS = ("src", "src_lang", "tgt_lang")


class Prompt(Transform):
    """Makes one row of a pair, for `model_task: lm`: a prompt that holds the source, and then the target, which alone
    is learned. It goes before the tokenizer, which splits the two parts apart. Translation gives the prompt.
    """

    name = "prompt"
    takes_text = fills_template = True
    reads = "pairs"

    class Options(Languages):
        prompt_template: str = "{src}\n"
        """The prompt, with `{src}`, `{src_lang}` and `{tgt_lang}`. Write `{{` for a brace. It may hold the special
        tokens of a Hugging Face tokenizer. Unless the tokenizer keeps white space, a line break is only a space."""

        @field_validator("prompt_template")
        @classmethod
        def _check_placeholders(cls, template: str) -> str:
            found = [(name, form, kind) for _, name, form, kind in Formatter().parse(template) if name is not None]
            if ("src", "", None) not in found or any(name not in PLACEHOLDERS or any(rest) for name, *rest in found):
                raise ValueError("it must hold {src}, and may hold {src_lang}, {tgt_lang}, and {{ or }} for a brace")
            return template

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        texts = [""]  # those around the sources
        for literal, name, _, _ in Formatter().parse(options.prompt_template):
            texts[-1] += literal
            if name == "src":
                texts.append("")
            elif name:
                if not getattr(options, name):
                    raise ConfigError(f"prompt_template has {{{name}}}. Set {name} on the corpus.")
                texts[-1] += getattr(options, name)
        file = _tokenizer_file(context)
        self._texts = [text.encode() for text in texts]
        if file:
            self._texts = TurnTokens(file, self.symbols, {*file.specials, *file.turn_tokens}).tagged(texts)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        rows = [source.join(self._texts) for source in to_bytes(chunk.src)]
        if self.context.has_target:
            rows = [
                b"".join((prompt, CUT, LEARN, target)) for prompt, target in zip(rows, to_bytes(chunk.tgt), strict=True)
            ]
        return chunk.with_sides(from_bytes(rows), Ragged.empty(len(chunk)))


class Chat(Transform):
    """Renders the conversations of `messages_field` with a chat template, for `model_task: lm`. It goes before
    `huggingface`. The assistant's turns are learned, and a conversation without any is dropped. So is one that the
    template refuses, with `bad_lines: skip`. No start or end token is added. In translation, a line is a user's
    message.
    """

    name = "chat"
    takes_text = fills_template = True
    reads = "messages"

    class Options(Transform.Options):
        chat_template: str = ""
        """A Jinja template, or a file with one. The default is the tokenizer's own. Its `strftime_now` always gives
        26 July 2024. Turn tokens that the tokenizer lacks go in `default_specials`."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        file = _tokenizer_file(context)
        if file is None:
            raise ConfigError("it needs the transform huggingface after it, with whitespace: keep.")
        given = options.chat_template
        if given and not re.search("{[{%]", given):
            given = decode(context.assets.read(given), given)
        if not given and "default" not in file.templates:
            raise ConfigError(f"{file.name} has no chat template. Set chat_template, or use a tokenizer that has one.")
        self._conversations = context.shared((Chat, file.name, given), lambda: Conversations(file, self.symbols, given))
        context.turn_tokens.update(self._conversations.tokens)

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        if self.context.mode == "translate":
            return chunk.with_sides(from_bytes(self._conversations.opened(_strings(chunk.src))))
        rows = self._marked(_strings(chunk.src))
        learned = np.fromiter((row is not None and LEARN[0] in row for row in rows), bool, len(rows))
        refused = np.array([row is None for row in rows], bool)
        self.count("refusals", refused)
        self.count("lack of a reply", ~learned & ~refused)
        return chunk.with_sides(from_bytes([row or b"" for row in rows])).keep(learned)

    def _marked(self, lines: list[str]) -> Sequence[bytes | None]:
        """With None for each that is refused and skipped."""
        try:
            return self._conversations.marked(lines)
        except DataError as error:
            if not self.context.skips_bad_lines:
                raise DataError(f"{error}, or set `bad_lines: skip` to drop such lines.") from error
        return [None] if len(lines) == 1 else [row for line in lines for row in self._marked([line])]

    def undo(self, side: SideName, tokens: list[str]) -> list[str]:
        """The reply ends with its turn."""
        closing = self._conversations.closing
        text = " ".join(tokens[: tokens.index(closing)] if closing and closing in tokens else tokens)
        return (text.partition(closing)[0] if closing else text).split(" ")


class ResponsePatterns(Transform):
    """Finds where the prompt ends in each line, for `model_task: lm`, as in OpenNMT-py. It goes before the tokenizer,
    which splits the two parts apart.
    """

    name = "insert_mask_before_placeholder"
    takes_text = fills_template = True

    class Options(Transform.Options):
        response_patterns: list[Annotated[str, Field(min_length=1)]] = Field(["Response : ｟newline｠"])
        """The prompt ends with the last of these texts that the line holds exactly once. `｟newline｠` also matches a
        line feed."""
        zero_out_prompt_loss: bool = False
        """Learn only what follows the prompt, and drop the lines that lack a prompt or a response."""

    def __init__(self, options: Options, context: Context) -> None:
        super().__init__(options, context)
        spellings = (each for text in options.response_patterns for each in (text.replace(NEWLINE, "\n"), text))
        self._patterns = [each.encode() for each in spellings][::-1]

    def __call__(self, chunk: Chunk, random: Random) -> Chunk:
        rows = list(map(self._marked, to_bytes(chunk.src)))
        translating = self.context.mode == "translate"
        learns = np.array([translating or bool(row.partition(LEARN)[2].strip()) for row in rows], bool)
        return chunk.with_sides(from_bytes(rows)).keep(learns)

    def _marked(self, row: bytes) -> bytes:
        before, after = (b"", LEARN) if self.options.zero_out_prompt_loss else (LEARN, b"")
        for pattern in self._patterns:
            if row.count(pattern) == 1:
                return before + row.replace(pattern, pattern + CUT + after)
        return before + row


def _strings(side: Ragged) -> list[str]:
    if TAG[0] in side.values:
        raise DataError("it got a tag among the messages. Put prefix and suffix after it")
    return side.strings()


def _tokenizer_file(context: Context) -> TokenizerFile | None:
    if not isinstance(context.tokenizer, HuggingFace.Options):
        return None
    return TokenizerFile.of(context.assets, context.tokenizer.src_subword_model)
