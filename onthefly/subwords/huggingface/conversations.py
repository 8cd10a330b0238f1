"""From a conversation to text with tags and spans. Only the template can write a turn token, never a message."""

import json
import re
from collections.abc import Collection
from functools import partial
from typing import Any

from onthefly.chain.text import tag
from onthefly.errors import DataError
from onthefly.subwords.huggingface.file import TokenizerFile
from onthefly.subwords.huggingface.templates import BEGIN, END, compiled
from onthefly.subwords.huggingface.turns import Turns, either, tokens_between_turns
from onthefly.tokens.reserved import BOS, EOS, PAD, SPECIALS, inline_tags
from onthefly.tokens.symbols import Symbols

GUARD = "\ud800"  # stands inside a turn token that a message spells, while the template runs
_parse = json.JSONDecoder().raw_decode  # in half the time of `json.loads`


def special_symbols(file: TokenizerFile, symbols: Symbols) -> dict[str, int]:
    """The reserved symbol of each of the tokenizer's tokens that has one."""
    vocabulary = file.vocabulary
    roles = {vocabulary.pad: PAD, vocabulary.bos: BOS, vocabulary.eos: EOS}
    found = {vocabulary.tokens[number]: symbols.reserved[role] for number, role in roles.items()}
    return found | {token: symbols.reserved[token] for token in (file.added.keys() & symbols.reserved) - set(SPECIALS)}


class TurnTokens:
    """Turns these tokens of a text into tags, as the tokenizer would find them."""

    def __init__(self, file: TokenizerFile, symbols: Symbols, tokens: Collection[str]) -> None:
        known = special_symbols(file, symbols)
        self._tags = {token.encode(): tag(known.get(token) or symbols.intern([token])[0]) for token in tokens}
        self._split = re.compile(f"({either(tokens)})".encode()).split
        added = file.added.keys() & tokens
        left, right = (either(token for token in added if file.added[token].get(key)) for key in ("lstrip", "rstrip"))
        spaces = f"[\\s{BEGIN}{END}]+"
        self._stripped = None if left == right == either(()) else re.compile(f"(?:{right}){spaces}|{spaces}(?={left})")

    def tagged(self, texts: list[str]) -> list[bytes]:
        """All at once, with bytes that UTF-8 never holds between the texts and in the place of `GUARD`."""
        text = "\udcf9".join(texts).replace(GUARD, "\udcf8")
        if self._stripped:
            text = self._stripped.sub(lambda found: "".join(found[0].split()), text)
        parts = self._split(text.encode(errors="surrogateescape"))
        parts[1::2] = map(self._tags.__getitem__, parts[1::2])
        return b"".join(parts).replace(b"\xf8", b"").split(b"\xf9")[: len(texts)]


class Conversations:
    """Renders records of `messages_field`. `given` replaces the tokenizer's templates."""

    def __init__(self, file: TokenizerFile, symbols: Symbols, given: str) -> None:
        own = partial(compiled, variables=file.variables)
        self._render = own(given or file.templates["default"])
        self.tokens = {*file.specials, *file.turn_tokens}
        self.tokens |= tokens_between_turns(self._render, [*file.added, *inline_tags(symbols.reserved)])
        self._turn_tokens, self._turns = TurnTokens(file, symbols, self.tokens), Turns(self._render, self.tokens)
        for_tools = None if given else file.templates.get("tool_use")
        self._turns_with_tools = Turns(own(for_tools), self.tokens) if for_tools else self._turns
        self._typed = re.compile(either(self.tokens))
        self._inside = re.compile(f"(?={either(self.tokens)}).")
        self.closing = self._turns.closing

    def marked(self, lines: list[str]) -> list[bytes]:
        """The conversations, with the assistant's turns as spans to learn."""
        return self._turn_tokens.tagged(list(map(self._marked, lines)))

    def opened(self, messages: list[str]) -> list[bytes]:
        """Each as a user's message, with the opening of the reply."""
        texts = [self._render([{"role": "user", "content": self._guarded(each)}], None, True) for each in messages]
        return self._turn_tokens.tagged(texts)

    def _marked(self, line: str) -> str:
        try:
            record: dict[str, Any] = _parse(self._guarded(_unescaped(line)))[0]
            messages, tools = record["messages"], record.get("tools")
        except (ValueError, LookupError, TypeError):
            raise DataError('it needs JSON such as {"messages": [{"role": "user", "content": "Hi"}]}') from None
        return (self._turns_with_tools if tools else self._turns).marked(messages, tools)

    def _guarded(self, text: str) -> str:
        return self._inside.sub(lambda first: first[0] + GUARD, text) if self._typed.search(text) else text


def _unescaped(line: str) -> str:
    """A function's JSON may spell a turn token with escapes. A corpus's never does."""
    return json.dumps(json.loads(line), ensure_ascii=False) if "\\u" in line else line
