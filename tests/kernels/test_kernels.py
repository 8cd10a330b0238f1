"""Numba is imported late, and its cache on disk never serves stale code."""

import subprocess
import sys

from streams import TOY

HELPERS = """
from onthefly.kernels.kernel import helper
LIMIT = {limit}

@helper
def step(number):
    return number + {step}
"""
KERNELS = """
from helpers import LIMIT, step
from onthefly.kernels.kernel import kernel

@kernel
def answer(number):
    return LIMIT + step(number)

print(answer(0), sum(answer.compiled.stats.cache_hits.values()))
"""


def python(*arguments):
    return subprocess.run([sys.executable, "-B", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def test_a_kernel_is_reused_until_a_helper_or_a_constant_in_another_file_changes(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    for limit, step, expected in [(10, 1, "11 0"), (10, 1, "11 1"), (10, 2, "12 0"), (20, 2, "22 0")]:
        (tmp_path / "helpers.py").write_text(HELPERS.format(limit=limit, step=step))
        assert python(tmp_path / "kernels.py").strip() == expected


def test_reading_a_config_imports_neither_numba_nor_torch():
    script = "import sys, onthefly; onthefly.load_config(sys.argv[1]); print({'numba', 'torch'} & set(sys.modules))"
    assert python("-c", script, TOY / "data.yaml").strip() == "set()"
