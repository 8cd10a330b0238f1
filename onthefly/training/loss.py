"""The training objective: label-smoothed cross-entropy, and guided alignment."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from onthefly.config.training import LossOptions
from onthefly.model.linear import project, weight_gradient
from onthefly.model.transformer import Transformer
from onthefly.training.inputs import Inputs

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
LOGITS_AT_ONCE = 1 << 21


class Scores(NamedTuple):
    """Sums over the scored labels of a batch."""

    loss: Tensor
    surprise: Tensor
    """The negative log-likelihood, without smoothing."""
    correct: Tensor


def cross_entropy(hidden: Tensor, generator: nn.Linear, labels: Tensor, scored: Tensor, smoothing: float) -> Scores:
    """`hidden` is [tokens, width]; `labels` and `scored` are [tokens]."""
    log_probabilities = generator(hidden).log_softmax(-1, dtype=torch.float32)
    surprise = -log_probabilities.gather(1, labels[:, None])[:, 0]
    loss = (1 - smoothing) * surprise - smoothing * log_probabilities.mean(-1) if smoothing else surprise
    correct = log_probabilities.argmax(-1) == labels
    return Scores((loss * scored).sum(), (surprise.detach() * scored).sum(), (correct & scored).sum().float())


class SlicedCrossEntropy(torch.autograd.Function):
    """The same for the CPU. It takes the gradient of a few rows of logits while they are in the processor's cache."""

    @staticmethod
    def forward(
        context: Any, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float, dtype: torch.dtype
    ) -> tuple[Tensor, ...]:
        for_hidden, for_weight, for_bias = torch.empty_like(hidden), torch.zeros_like(weight), torch.zeros_like(bias)
        hidden, weight, bias = hidden.to(dtype), weight.to(dtype), bias.to(dtype)
        surprise, spread, correct = torch.zeros(()), torch.zeros(()), torch.zeros(())
        at_once = max(LOGITS_AT_ONCE // len(weight), 256)
        for start in range(0, len(hidden), at_once):
            rows = slice(start, start + at_once)
            gold = labels[rows, None]
            log_probabilities = project(hidden[rows], weight, bias).log_softmax(-1, dtype=torch.float32)
            of_gold = log_probabilities.gather(1, gold)
            surprise -= of_gold.sum()
            spread -= log_probabilities.sum() / len(weight)
            correct += (of_gold == log_probabilities.amax(-1, keepdim=True)).sum()
            gradient = log_probabilities.exp_().sub_(smoothing / len(weight))
            gradient.scatter_add_(1, gold, torch.full(gold.shape, smoothing - 1))
            for_bias += gradient.sum(0)
            gradient = gradient.to(dtype)
            for_hidden[rows] = project(gradient, weight.T)
            for_weight += weight_gradient(hidden[rows], gradient)
        context.save_for_backward(for_hidden, for_weight, for_bias)
        context.mark_non_differentiable(surprise, correct)
        return (1 - smoothing) * surprise + smoothing * spread, surprise, correct

    @staticmethod
    def backward(context: Any, scale: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * scale for gradient in context.saved_tensors), None, None, None


def alignment_loss(attention: Tensor, links: Tensor, scored: Tensor) -> Tensor:
    """Cross-entropy between `attention` [rows, length, source length] and each label's even share of its links."""
    rows, labels, sources = links[:, 0], links[:, 1] - 1, links[:, 2]
    gold = torch.zeros_like(attention)
    gold[rows, labels, sources] = gold.new_ones(())
    gold = gold / gold.sum(-1, keepdim=True).clamp(min=1) * scored[..., None]
    return -(gold * attention.clamp(min=1e-18).log()).sum()


class Objective(nn.Module):
    """The model with its loss, as one module for DistributedDataParallel to wrap."""

    def __init__(self, model: Transformer, options: LossOptions, precision: str) -> None:
        super().__init__()
        self.model, self.options, self.dtype = model, options, DTYPES[precision]

    def forward(self, inputs: Inputs) -> Scores:
        options, decoder = self.options, self.model.decoder
        guided = self.training and options.lambda_align > 0 and inputs.align is not None
        layer = options.alignment_layer if guided else None
        with torch.autocast(inputs.labels.device.type, self.dtype, enabled=self.dtype != torch.float32):
            memory = self.model.encode(inputs.src)
            hidden, attention = decoder(inputs.tgt, True, *memory, weigh_layer=layer)
            if guided and options.full_context_alignment:
                _, attention = decoder(inputs.tgt, False, *memory, weigh_layer=layer)
            scores = self.score(hidden.flatten(0, 1), inputs.labels.flatten(), inputs.scored.flatten())
        if attention is None or inputs.align is None:
            return scores
        attention = attention[:, : options.alignment_heads or None].float().mean(1)
        guidance = alignment_loss(attention, inputs.align, inputs.scored)
        return scores._replace(loss=scores.loss + options.lambda_align * guidance)

    def score(self, hidden: Tensor, labels: Tensor, scored: Tensor) -> Scores:
        generator, smoothing = self.model.generator, self.options.label_smoothing if self.training else 0.0
        # Gradients in fp16 need the loss scale, which is only known in the backward pass.
        if not (self.training and hidden.is_cpu) or self.dtype == torch.float16:
            return cross_entropy(hidden, generator, labels, scored, smoothing)
        rows = scored.nonzero()[:, 0]
        kept = hidden.index_select(0, rows)
        return Scores(
            *SlicedCrossEntropy.apply(kept, generator.weight, generator.bias, labels[rows], smoothing, self.dtype)
        )
