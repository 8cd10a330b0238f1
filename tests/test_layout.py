"""The layers of the package, as docs/architecture.md draws them."""

import ast
import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "onthefly"
FILES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in FILES.items()}
ENTRIES = {"__init__", "__main__"}  # above everything
MOST_FILES = 14


def layers():
    """The depth of each package, from the table in the manual. Other files of the top folder lie below them all."""
    section = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## Layout")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    return {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)(?:/|\.py)`", row)}


def imports(tree):
    """The package's files that a file imports: anywhere in it, and also by a string that names a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.Call) and re.search("import_(module|extra)$", ast.unparse(node.func)):
            names = [given.value for given in node.args[:1] if isinstance(given, ast.Constant)]
        else:
            continue
        for package, *parts in (name.split(".") for name in names):
            if package == "onthefly":
                tried = (tuple(parts), (*parts, "__init__"), tuple(parts[:-1]), (*parts[:-1], "__init__"))
                yield next(name for name in tried if name in FILES)


EDGES = {(name, other) for name, tree in TREES.items() for other in imports(tree)}


def test_the_manual_lists_every_package():
    assert {name[0] for name in FILES if len(name) > 1} <= layers().keys() <= {name[0] for name in FILES}


def test_imports_point_downwards():
    depths = dict.fromkeys(ENTRIES, -1) | layers()
    assert not [
        (".".join(name), ".".join(other))
        for name, other in EDGES
        if depths.get(other[0], len(depths)) < depths.get(name[0], len(depths))
    ]


def test_no_files_or_packages_import_each_other_in_a_circle():
    """An import is an edge between the two entries of the folder where the paths part, so this finds both kinds."""
    graph = defaultdict(set)
    for name, other in EDGES:
        if name != other:
            depth = next(n for n, (one, two) in enumerate(zip(name, other, strict=False), 1) if one != two)
            graph[name[:depth]].add(other[:depth])
    order = list(TopologicalSorter(graph).static_order())  # raises on a circle, and names it
    assert order.index(("kernels",)) < order.index(("cli",))


@pytest.mark.parametrize(
    "source",
    [
        "def f():\n    from onthefly.stream import state",
        "if TYPE_CHECKING:\n    from onthefly.stream.state import State",
        "import onthefly.stream.state",
        "importlib.import_module('onthefly.stream.state')",
    ],
)
def test_hidden_imports_count(source):
    assert list(imports(ast.parse(source))) == [("stream", "state")]


def test_a_folder_holds_about_a_dozen_files():
    sizes = Counter(name[:-1] for name in FILES if name[-1] not in ENTRIES and name[0] != "cli")
    assert not {folder: size for folder, size in sizes.items() if size > MOST_FILES}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    names["Trainer"] -= 1  # the one for Transformers has the name of the class that it stands in for
    assert not [name for name, count in names.items() if count > 1]
