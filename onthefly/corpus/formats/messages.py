"""Conversations, in the one form that the transform `chat` reads."""

import json
from typing import Any

from onthefly.corpus.formats.format import BadRecord, encoded

SHAREGPT_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bot": "assistant",
    "observation": "tool",
}
EXAMPLE = '{"role": "user", "content": "Hi"}'


def conversation(messages: Any, tools: Any, field: str) -> bytes:
    """The JSON of a record's messages and tools."""
    messages, tools = _parsed(messages, field), _parsed(tools or None, "tools")
    if not isinstance(messages, list):
        raise BadRecord(f"the field {field} must be a list of messages such as {EXAMPLE}. Check messages_field")
    if not messages:
        return b""
    record = {"messages": [_message(each, f"message {number} of {field}") for number, each in enumerate(messages, 1)]}
    try:
        return encoded(json.dumps(record | ({"tools": tools} if tools else {}), ensure_ascii=False))
    except TypeError as error:
        raise BadRecord(f"the field {field} holds more than JSON can ({error}). Remove that") from None


def _parsed(value: Any, field: str) -> Any:
    """A table's cell holds JSON as a string."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise BadRecord(f"the field {field} is a string that is not JSON. It must be a list") from None


def _message(given: Any, name: str) -> dict[str, Any]:
    message = {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else {}
    if "role" not in message and isinstance(speaker := message.pop("from", None), str):
        message = {"role": SHAREGPT_ROLES.get(speaker, speaker), "content": message.pop("value", None)} | message
    if not isinstance(message.get("role"), str):
        raise BadRecord(f"{name} has no role. It must be like {EXAMPLE}, or have from and value")
    content = message.setdefault("content", None)
    if isinstance(content, list):
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
            raise BadRecord(f"{name} has content that is not text. Remove that")
        message["content"] = "".join(part["text"] for part in content)
    elif content is None and message.get("tool_calls"):
        message["content"] = ""  # None would fail, or be written out, in templates that expect a string
    elif not isinstance(content, str):
        raise BadRecord(f"{name} has no text in content. Give it a string")
    return message
