import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from onthefly.config.training import TrainingOptions
from onthefly.model.linear import Linear
from onthefly.model.transformer import Transformer
from onthefly.training.inputs import Inputs
from onthefly.training.loss import Objective, alignment_loss


def batch(tgt, lengths, segments=None, filler=False):
    tgt, segments = torch.tensor(tgt), segments and torch.tensor(segments)
    return SimpleNamespace(
        index=0,
        filler=filler,
        align=None,
        loss_mask=None,
        src=None,
        tgt=tgt,
        tgt_lengths=torch.tensor(lengths),
        tgt_segments=segments,
        tgt_positions=None if segments is None else torch.zeros_like(tgt),
    )


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 2e-2), ("fp16", 2e-2)])
def test_the_loss_and_its_gradients_equal_torchs_cross_entropy(precision, tolerance):
    torch.manual_seed(0)
    options = TrainingOptions(layers=1, hidden_size=8, heads=2, transformer_ff=8, label_smoothing=0.2)
    model = Transformer(options, None, 9000)
    ids = torch.randint(9000, (30, 12))
    ids[0, 1] = model(None, Inputs.of(batch(ids.tolist(), [12] * 30)).tgt)[0, 0].argmax()
    inputs = Inputs.of(batch(ids.tolist(), [12] * 25 + [3] * 5))  # more rows of logits than are taken at once
    logits, labels = model(None, inputs.tgt)[inputs.scored], inputs.labels[inputs.scored]
    expected = nn.functional.cross_entropy(logits, labels, label_smoothing=0.2, reduction="sum")
    scores = Objective(model, options, precision)(inputs)
    assert scores.loss.item() == pytest.approx(expected.item(), rel=tolerance)
    assert scores.surprise.item() == pytest.approx(
        nn.functional.cross_entropy(logits, labels).item() * 285, rel=tolerance
    )
    assert scores.correct == (logits.argmax(-1) == labels).sum() > 0
    ours, theirs = (
        torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss / 3, list(model.parameters()))])
        for loss in (scores.loss, expected)
    )
    assert (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("shape", [(128, 512), (512, 128)])
def test_large_projections_equal_torchs(shape):
    torch.manual_seed(0)
    layer, x = Linear(*shape), torch.randn(40, 30, shape[0], requires_grad=True)
    outputs = layer(x), nn.functional.linear(x, layer.weight, layer.bias)
    ours, theirs = ([y, *torch.autograd.grad(y.sin().mean(), [x, layer.weight, layer.bias])] for y in outputs)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-6)


def test_only_labels_within_a_segment_carry_loss_and_none_of_a_filler():
    packed = [[2, 5, 3, 2, 6, 7, 3, 2]], [7], [[1, 1, 1, 2, 2, 2, 2, 0]]
    inputs = Inputs.of(batch(*packed))
    assert inputs.labels[inputs.scored].tolist() == [5, 3, 6, 7, 3]
    assert (inputs.examples, inputs.tgt_tokens) == (2, 5)
    filler = Inputs.of(batch(*packed, filler=True))
    assert (filler.examples, filler.tgt_tokens, int(filler.scored.sum())) == (0, 0, 0)


def test_alignment_loss_shares_a_label_among_its_links():
    attention = torch.tensor([[[0.5, 0.25, 0.25], [0.1, 0.2, 0.7], [0.0, 0.0, 1.0]]])
    links = torch.tensor([[0, 1, 0], [0, 2, 1], [0, 2, 2]])
    expected = -math.log(0.5) - (math.log(0.2) + math.log(0.7)) / 2
    assert alignment_loss(attention, links, torch.ones(1, 3, dtype=torch.bool)).item() == pytest.approx(expected)
