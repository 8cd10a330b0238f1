#!/usr/bin/env python3
"""The same as `onthefly debug_transforms`."""

import sys

from onthefly.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["debug_transforms", *sys.argv[1:]]))
