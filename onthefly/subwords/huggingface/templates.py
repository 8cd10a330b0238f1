"""Rendering a chat template as Transformers does, in Jinja's sandbox."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NoReturn

from onthefly.errors import ConfigError, DataError, import_extra

# Halves of surrogate pairs, which no corpus holds. `surrogateescape` encodes them as the marks of `chain/text.py`.
BEGIN, END = "\udcfe", "\udcfd"
PURPOSE = "the transform chat"
GENERATION = re.compile(r"{%([-+]?)\s*(end)?generation\s*([-+]?)%}")
DICT_ATTRIBUTES = frozenset(dir(dict))
LOOP_ATTRIBUTES = frozenset(("first", "last", "index", "index0", "length"))
Render = Callable[[list[Any], Any, bool], str]
"""From messages, tools, and whether to open the assistant's turn at the end."""


def compiled(source: str, variables: Mapping[str, str]) -> Render:
    """What stands in `{% generation %}` blocks comes out between `BEGIN` and `END`."""
    jinja = import_extra("jinja2", "huggingface", PURPOSE)
    sandbox = _sandbox()
    try:
        template = sandbox.from_string(GENERATION.sub(_as_marks, source))
    except jinja.TemplateError as error:
        raise ConfigError(
            f"the chat template is not valid Jinja ({error}). Correct it, or set chat_template."
        ) from error
    known = {**sandbox.globals, **variables, "raise_exception": _refuse, "strftime_now": _date, "documents": None}

    def render(messages: list[Any], tools: Any, opening: bool) -> str:
        given = known | {"messages": messages, "tools": tools, "add_generation_prompt": opening}
        try:  # `template.render` spends as long on copying the variables as on a short conversation
            return "".join(template.root_render_func(sandbox.context_class(sandbox, given, None, template.blocks)))
        except (jinja.TemplateError, TypeError, ValueError, LookupError, ArithmeticError) as error:
            raise DataError(f"the chat template refused it: {error}. Correct it, or set chat_template") from error

    return render


def _sandbox() -> Any:
    environment = import_extra("jinja2.sandbox", "huggingface", PURPOSE).ImmutableSandboxedEnvironment
    sandbox = environment(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.filters["tojson"] = _to_json
    checked, loop = sandbox.getattr, import_extra("jinja2.runtime", "huggingface", PURPOSE).LoopContext

    def item_or_attribute(value: Any, name: str) -> Any:
        """`message.role` and `loop.first` are safe, and the sandbox's checks would take most of the time."""
        if type(value) is loop and name in LOOP_ATTRIBUTES:
            return getattr(value, name)
        return (
            value[name]
            if type(value) is dict and name in value and name not in DICT_ATTRIBUTES
            else checked(value, name)
        )

    sandbox.getattr = item_or_attribute
    return sandbox


def _as_marks(found: re.Match[str]) -> str:
    """A statement in the place of the other, so that the white space around it is trimmed alike."""
    return f"{{%{found[1]} print {END if found[2] else BEGIN!a} {found[3]}%}}"


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _date(form: str) -> str:
    """A row depends on neither the day nor the locale. This is the date that Llama 3's templates fall back on."""
    names = {"%a": "Fri", "%A": "Friday", "%b": "Jul", "%B": "July"}
    return datetime(2024, 7, 26).strftime(re.sub("%.", lambda found: names.get(found[0], found[0]), form))


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
