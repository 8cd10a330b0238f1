"""Whether a model can take a layout of rows. Many that cannot give a wrong loss rather than an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from onthefly.errors import OnTheFlyError
from onthefly.model_inputs.arguments import packed_rows, padded_rows

_passed: WeakKeyDictionary[nn.Module, set[tuple[bool, str]]] = WeakKeyDictionary()
ROUNDING, FINE_ROUNDING = 0.1, 1e-4  # as shares of the effect that a context has on the logits


def uses_flash_attention(model: nn.Module) -> bool:
    return "flash" in _attention(model)


def check_encoder_decoder(model: nn.Module, decoder_ids: Tensor | None) -> None:
    config = _config(model)
    if not config.is_encoder_decoder:
        raise OnTheFlyError(
            f"this {config.model_type} model has no encoder, but the batch has a source. Set model_task: lm."
        )
    start = getattr(config, "decoder_start_token_id", None)
    if start is not None and decoder_ids is not None and decoder_ids[0, 0] != start:
        raise OnTheFlyError(
            f"this {config.model_type} model starts its decoder with id {start}, but the batch with id "
            f"{int(decoder_ids[0, 0])}. Set decoder_start_token to the model's."
        )


def check_causal(model: nn.Module, packed: bool, device: torch.device) -> None:
    """Try the model on a few tokens, once. No list of architectures would stay true."""
    config, case = _config(model), (packed, _attention(model))
    if config.is_encoder_decoder:
        raise OnTheFlyError(
            f"this {config.model_type} model has an encoder, but the batch has no source. Remove model_task: lm."
        )
    if case in _passed.setdefault(model, set()):
        return
    device = next((weight.device for weight in model.parameters() if not weight.is_meta), device)
    ids = torch.arange(4, 12, device=device)
    with _evaluating(model):
        if not _shifts_labels(model, ids):
            raise OnTheFlyError(
                f"this {config.model_type} model does not shift its labels, so it would learn to copy its input. "
                "Compute the loss from its logits, with the labels of model_inputs() moved one place to the left."
            )
        if packed and not _separates_documents(model, ids):
            raise OnTheFlyError(
                f"this {config.model_type} model lets the documents of a packed row see each other. Remove pack."
            )
    _passed[model].add(case)


def _shifts_labels(model: nn.Module, ids: Tensor) -> bool:
    rows = ids[None]
    output = model(**padded_rows(rows, ids.new_tensor([len(ids)]), torch.ones_like(rows, dtype=torch.bool)))
    if output.logits is None:  # a fused loss, which always shifts
        return True
    logits = output.logits[0, -len(ids) :].float()
    shifted, unshifted = (nn.functional.cross_entropy(part, ids[1:]) for part in (logits[:-1], logits[1:]))
    return bool((output.loss - shifted).abs() <= (output.loss - unshifted).abs())


def _separates_documents(model: nn.Module, ids: Tensor) -> bool:
    """A document must give the same logits wherever it stands in a packed row, and whatever stands before it."""
    (one, own), columns = ids.chunk(2), torch.arange(len(ids), device=ids.device)
    pairs = [(one, own), (one + len(ids), own), (own, one), (one, own)]
    positions = torch.stack([columns % len(own)] * 3 + [columns])  # the last row is one document
    rows, lengths = torch.stack([torch.cat(pair) for pair in pairs]), ids.new_full((len(pairs),), len(ids))
    arguments = packed_rows(rows, lengths, positions, positions > 0, fixed_shape=False)
    first, second = model(**arguments | {"labels": None}).logits[:, -len(ids) :].float().chunk(2, dim=1)
    context, moved, leaked = ((second[0] - other).norm() for other in (second[3], first[2], second[1]))
    # An untrained convolution or recurrence leaks very little, which only full precision tells from rounding.
    is_precise = all(weight.dtype == torch.float32 for weight in model.parameters())
    return bool(moved <= ROUNDING * context and leaked <= (FINE_ROUNDING if is_precise else ROUNDING) * context)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Without dropout, and without a trace in the random numbers, so that a resumed run equals an unbroken one."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _config(model: nn.Module) -> Any:
    """That of the outermost model of Transformers, within wrappers such as DistributedDataParallel."""
    for module in model.modules():
        if hasattr(config := getattr(module, "config", None), "is_encoder_decoder"):
            return config
    raise OnTheFlyError(f"model_inputs() takes a model of Transformers, not a {type(model).__name__}.")


def _attention(model: nn.Module) -> str:
    return str(getattr(_config(model), "_attn_implementation", ""))
