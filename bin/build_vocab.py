#!/usr/bin/env python3
"""The same as `onthefly build_vocab`."""

import sys

from onthefly.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["build_vocab", *sys.argv[1:]]))
