"""The public surface of the first release is contained in today's: it may grow, but nothing may go or change."""

import copy
import dataclasses
import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress
from functools import reduce
from pathlib import Path
from typing import ClassVar

import pytest
from pydantic import BaseModel

import onthefly
from onthefly.cli.main import main

HERE = Path(__file__).parent
RELEASE = json.loads((HERE / "release1" / "surface.json").read_text(encoding="utf-8"))
PROTOCOLS = {"__call__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__", "__next__"}
TYPES = {"integer", "number", "true", "false", "mapping", "list", "or"}


class Probe(onthefly.Transform):
    """Keeps the objects that a user's transform meets."""

    met: ClassVar[dict] = {}

    def __call__(self, chunk, random):
        self.met.update(Transform=self, Chunk=chunk, Ragged=chunk.src, Random=random)
        return chunk


def instances():
    """Objects of the classes whose attributes may be set only in `__init__`."""
    data = {"a": {"src": ["a b"], "tgt": ["c d"]}}
    with onthefly.Loader({"data": data, "transforms": [Probe], "num_workers": 0, "output": "numpy"}) as loader:
        batch = next(loader)
    translator = onthefly.Translator(HERE / "format1" / "checkpoint.pt", transforms_from="pairs")
    return Probe.met | {"Loader": loader, "Batch": batch, "Translator": translator}


def is_plain(value):
    return value is None or isinstance(value, bool | int | float | str | tuple | list | dict)


def parameters(function):
    """As [name, kind], followed by the default if there is one."""
    return [
        [name, each.kind.name.lower()]
        + ([] if each.default is each.empty else [repr(each.default) if is_plain(each.default) else "an object"])
        for name, each in inspect.signature(function).parameters.items()
    ]


def describe(thing, instance):
    if not isinstance(thing, type):
        return {"parameters": parameters(thing)}
    own = [base for base in thing.__mro__ if base.__module__.partition(".")[0] == "onthefly"]
    names = {name for base in own for name in [*vars(base), *inspect.get_annotations(base)]}
    names |= set(getattr(instance, "__dict__", ()))
    if issubclass(thing, BaseModel):
        names -= set(dir(BaseModel))
    members = {}
    for name in sorted(name for name in names if name in PROTOCOLS or not name.startswith("_")):
        value = getattr(thing, name, None)
        if inspect.isfunction(value) or inspect.ismethod(value):
            members[name] = {"parameters": parameters(value)}
        elif value is not None and is_plain(value) and not dataclasses.is_dataclass(thing):
            members[name] = {"read": True, "value": repr(value)}
        else:
            members[name] = {"read": True}
    bases = {name: getattr(onthefly, name) for name in onthefly.__all__} | {"Exception": Exception}
    found = {"members": members, "bases": {name: {} for name, base in bases.items() if base in thing.__mro__[1:]}}
    if dataclasses.is_dataclass(thing):
        found["fields"] = {field.name: {} for field in dataclasses.fields(thing)}
    if not issubclass(thing, BaseModel | Exception):  # the parameters of `Config` are the keys
        found["parameters"] = parameters(thing)
    return found


def output(*arguments):
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as text, suppress(SystemExit):
        patch.setenv("COLUMNS", "1000")
        patch.setenv("NO_COLOR", "1")
        main(arguments)
    return text.getvalue()


def command(*words):
    """The flags, positional arguments and subcommands in a command's help, with X for each name of a value."""
    text = output(*words, "--help")
    usage = re.sub(r"\b[A-Z][A-Z_=/]*\b", "X", text.partition("\n")[0]).split(" ", len(words) + 2)[-1]
    value = r"(?: X \[X \.\.\.\]| \[X \.\.\.\]| \[X\](?=\])| X| \{[^}]*\})?"
    flag = re.compile(rf"(?<![\w-])(\[)?(--?\w[\w-]*)({value})(?(1)\])")
    shapes = {name: (bool(optional), takes.strip()) for optional, name, takes in flag.findall(usage)}
    flags = {}
    for line in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.MULTILINE):
        spellings = re.findall(r"(?:^|, )(--?\w[\w-]*)", line)
        if spellings[0] in shapes:
            optional, takes = shapes[spellings[0]]
            about = {"choices": takes[1:-1].split(",")} if takes.startswith("{") else {"takes": takes}
            flags |= dict.fromkeys(spellings, about | ({"optional": True} if optional else {}))
    listing = "".join(re.findall(r"^(?:commands|positional arguments):\n((?: .*\n)+)", text, re.MULTILINE))
    below = {name: command(*words, name) for name in re.findall(r"^    (\w[\w-]*)", listing, re.MULTILINE)}
    return {"flags": flags, "commands": below, "arguments": "" if below else " ".join(flag.sub("", usage).split())}


def tables(page):
    """The keys under each heading of a reference page."""
    found = {}
    for section in output(page, "-markdown").split("\n## ")[1:]:
        keys = found.setdefault(section.partition("\n")[0], {})
        for key, kind, default in re.findall(r"^\| `([^`]+)` \| (.*?) \| `(.*?)` \|", section, re.MULTILINE):
            keys[key] = {"default": default if default == "required" else json.loads(default.replace("\\|", "|"))}
            if choices := [word for word in re.findall(r"[\w-]+", kind) if word not in TYPES]:
                keys[key]["choices"] = choices
    return found


def surface():
    keys = {"top": {}, "corpus": {}, "translate": {}}
    for table in tables("keys").values():
        keys["corpus" if "path_src" in table else "translate" if "beam_size" in table else "top"] |= table
    made = instances()
    names = {name: describe(getattr(onthefly, name), made.get(name)) for name in onthefly.__all__}
    return {"names": names, "command": command(), "keys": keys, "transforms": tables("transforms")}


def accepts_the_same_calls(before, now):
    def positional(listed):
        return [each for each in listed if "positional" in each[1]]

    names = {each[0] for each in before}
    return (
        [each for each in now if each[0] in names] == before
        and positional(now)[: len(positional(before))] == positional(before)
        and all(len(each) == 3 or each[1].startswith("var_") for each in now if each[0] not in names)
    )


def is_kept(what, before, now):
    if what == "parameters":
        return accepts_the_same_calls(before, now)
    if what == "choices":
        return "text" in now or set(before) <= set(now)
    if what == "arguments":
        return re.fullmatch(rf"{re.escape(before)}( ?\[.*\])?", now) is not None
    return before == now and isinstance(before, bool) == isinstance(now, bool)


def losses(before, now, path):
    """A line for each thing in `before` that `now` lacks or has otherwise."""
    for name, old in before.items():
        if name not in now:
            yield f"{path} > {name} is gone"
        elif isinstance(old, dict) and name != "default":
            yield from losses(old, now[name], f"{path} > {name}")
        elif not is_kept(name, old, now[name]):
            yield f"{path} > {name} was {old!r}, and is {now[name]!r}"


@pytest.fixture(scope="module")
def today():
    return surface()


@pytest.mark.parametrize("part", RELEASE)
def test_nothing_of_the_release_is_lost(part, today):
    lost = list(losses(RELEASE[part], today[part], part))
    assert not lost, "Lost since the first release:\n" + "\n".join(lost)


@pytest.mark.parametrize(
    ("path", "change", "is_loss"),
    [
        ("names", lambda names: names.pop("Mix"), True),
        ("names Loader members", lambda members: members.pop("vocabs"), True),
        ("names Loader parameters", lambda listed: listed.insert(1, listed.pop(2)), True),
        ("names Loader parameters", lambda listed: listed.insert(1, ["new", "positional_or_keyword", "0"]), True),
        ("names Loader parameters", lambda listed: listed.append(["new", "keyword_only"]), True),
        ("names Loader parameters", lambda listed: listed[1].pop(), True),
        ("names Loader parameters", lambda listed: listed.append(["new", "positional_or_keyword", "0"]), False),
        ("command commands cache commands list flags", lambda flags: flags.pop("--cache_dir"), True),
        ("keys top seed", lambda key: key.update(default=2), True),
        ("keys corpus fields", lambda key: key.update(default={"new": 1}), True),
        ("keys top batch_type choices", lambda choices: choices.pop(), True),
        ("keys top batch_type choices", lambda choices: choices.append("new"), False),
        ("transforms bart", lambda options: options.pop("mask_ratio"), True),
        ("transforms bart", lambda options: options.update(new={"default": 0}), False),
    ],
)
def test_a_loss_is_named_and_an_addition_is_allowed(path, change, is_loss):
    changed = copy.deepcopy(RELEASE)
    change(reduce(dict.__getitem__, path.split(), changed))
    lost = list(losses(RELEASE, changed, "release"))
    assert [" > ".join(path.split()) in line for line in lost] == [True] * is_loss
