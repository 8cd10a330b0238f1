#!/usr/bin/env python3
"""The same as `onthefly translate`."""

import sys

from onthefly.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["translate", *sys.argv[1:]]))
