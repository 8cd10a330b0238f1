"""The commands' log on standard error."""

import io
import logging
import os
import pty
import re
import subprocess
import sys
from contextlib import redirect_stderr

from onthefly.cli.main import configure_logging

SCRIPT = """
import logging, os
from onthefly.cli.main import configure_logging
configure_logging()
logging.getLogger("onthefly").warning("lost")
print("went on", flush=True)
os._exit(0)
"""


def test_the_log_follows_standard_error_and_escapes_what_a_terminal_would_act_on(monkeypatch):
    log = logging.getLogger("onthefly")
    monkeypatch.setattr(log, "handlers", [])
    level = log.level
    configure_logging()
    log.setLevel(level)
    for _ in range(2):
        with redirect_stderr(io.StringIO()) as written:
            log.warning("one\n%s", "\x1b[2J")
        assert re.fullmatch(r"\[\d\d:\d\d:\d\d\] warning: one\n\\x1b\[2J\n", written.getvalue())


def test_a_closed_terminal_does_not_end_a_run():
    window, terminal = pty.openpty()
    os.close(window)
    with open(terminal, "wb") as stderr:
        assert subprocess.check_output([sys.executable, "-c", SCRIPT], stderr=stderr) == b"went on\n"


def test_without_standard_error_the_log_stays_out_of_the_output():
    assert subprocess.check_output(["sh", "-c", '"$0" -c "$1" 2>&-', sys.executable, SCRIPT]) == b"went on\n"
