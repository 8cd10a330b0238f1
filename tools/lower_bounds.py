"""Print a constraints file that pins each requirement of setup.cfg, the extras' too, to its lower bound."""

import configparser
import re
import sys


def pins(path: str) -> list[str]:
    setup = configparser.ConfigParser()
    setup.read(path, encoding="utf-8")
    requirements = "\n".join([setup["options"]["install_requires"], *setup["options.extras_require"].values()])
    # Without a parser of requirements, since this runs before anything is installed.
    bounds = re.findall(r"^([\w.-]+)[^;\n]*?>=\s*([\w.]+)[^;\n]*(;.*)?$", requirements, re.MULTILINE)
    return sorted({f"{name}=={version}{marker}" for name, version, marker in bounds})


if __name__ == "__main__":
    print(*pins(sys.argv[1]), sep="\n")
