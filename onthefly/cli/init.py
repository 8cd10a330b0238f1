"""Write a commented config and a toy language pair to start from."""

import argparse
from pathlib import Path

from onthefly.errors import OnTheFlyError
from onthefly.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", nargs="?", default=".", help="where to write (default: here)")


def run(args: argparse.Namespace) -> None:
    import shlex
    from importlib.resources import files

    from onthefly.files import replacing

    folder, starter = Path(args.folder).expanduser(), files("onthefly") / "starter"
    # The example names the corpora where they lie in a checkout.
    contents = {folder / "data.yaml": (starter / "data.yaml").read_bytes().replace(b"onthefly/starter/", b"toy/")}
    contents |= {
        folder / "toy" / item.name: item.read_bytes() for item in starter.iterdir() if item.name != "data.yaml"
    }
    for path, content in contents.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise OnTheFlyError(f"{path} exists and is not the starter's. Move it, or choose another folder.")
    for path, content in contents.items():
        with replacing(path) as file:
            file.write(content)
    steps = [
        f"cd {printable(shlex.quote(str(folder)))}",
        "onthefly build_vocab",
        "onthefly debug_transforms",
        "onthefly train",
    ]
    print("Wrote data.yaml and a toy language pair. Next:", *steps, sep="\n  ")
