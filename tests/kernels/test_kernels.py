"""Numba is imported late, and its cache on disk never serves stale code."""

import subprocess
import sys

import numpy as np
import pytest
from numba.core.errors import TypingError
from streams import TOY

from onthefly import OnTheFlyError
from onthefly.kernels.kernel import helper, kernel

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


@kernel
def zeros(numbers):
    return np.zeros(3)[0]


@kernel
def arithmetic(numbers):
    return (numbers + 1)[0]


@kernel
def listing(numbers):
    return len([number for number in numbers if number])


@helper
def first_of_a_copy(numbers):
    return numbers.copy()[0]


@kernel
def through_a_helper(numbers):
    return first_of_a_copy(numbers)


@kernel
def misspelt(numbers):
    return numbers.sise


@pytest.mark.parametrize("allocating", [zeros, arithmetic, listing, through_a_helper], ids=lambda found: found.__name__)
def test_a_kernel_that_allocates_is_told_why_it_cannot_and_what_to_do(allocating):
    message = rf"test_kernels.py, line \d+: the kernel {allocating.__name__},.*cannot allocate.*pass them in"
    with pytest.raises(OnTheFlyError, match=message):
        allocating(np.arange(4))


def test_other_mistakes_in_a_kernel_keep_numbas_message():
    with pytest.raises(TypingError, match="sise"):
        misspelt(np.arange(4))


def test_reading_a_config_imports_neither_numba_nor_torch():
    script = "import sys, onthefly; onthefly.load_config(sys.argv[1]); print({'numba', 'torch'} & set(sys.modules))"
    assert python("-c", script, TOY / "data.yaml").strip() == "set()"
