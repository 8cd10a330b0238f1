"""The feed-forward layer against the formula of each activation."""

import math

import pytest
import torch

from onthefly.config.training import ModelOptions
from onthefly.model.layers import FeedForward


def silu(x):
    return x / (1 + (-x).exp())


def gelu(x):
    return x / 2 * (1 + (x / math.sqrt(2)).erf())


def gelu_tanh(x):
    return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


@pytest.mark.parametrize(
    ("name", "function", "gated"),
    [
        ("gelu", gelu, False),
        ("gelu-tanh", gelu_tanh, False),
        ("ungated-silu", silu, False),
        ("silu", silu, True),
        ("gated-silu", silu, True),
        ("gated-gelu", gelu, True),
        ("gated-gelu-tanh", gelu_tanh, True),
    ],
)
def test_activation_follows_its_formula(name, function, gated):
    layer = FeedForward(ModelOptions(hidden_size=8, heads=2, transformer_ff=12, pos_ffn_activation_fn=name))
    layer, x = layer.double().eval(), torch.linspace(-4, 4, 24).double().view(3, 8)
    inner = function(x @ layer.expand.weight.T) * (x @ layer.linear.weight.T if gated else 1)
    assert torch.allclose(layer(x), inner @ layer.contract.weight.T, atol=1e-10, rtol=0)
