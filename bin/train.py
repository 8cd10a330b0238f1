#!/usr/bin/env python3
"""The same as `onthefly train`."""

import sys

from onthefly.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
