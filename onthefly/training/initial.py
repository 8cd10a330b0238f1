"""The weights that a run starts with: drawn, pretrained, or carried over from a checkpoint."""

import logging
import pickle

import numpy as np
import torch
from torch import Tensor, nn

from onthefly.config.training import InitialOptions
from onthefly.corpus.sources.compression import open_text
from onthefly.errors import ConfigError, DataError
from onthefly.files import expand
from onthefly.model.transformer import Transformer
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary
from onthefly.wording import counted

log = logging.getLogger(__name__)


@torch.no_grad()
def draw_weights(model: Transformer, options: InitialOptions) -> None:
    projections = [module for module in model.modules() if isinstance(module, nn.Linear)]
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    for projection in projections:
        if options.param_init:
            _draw_with_param_init(projection.weight, options)
        elif options.param_init_glorot:
            nn.init.xavier_uniform_(projection.weight)
        if projection.bias is not None:
            projection.bias.zero_()
    for table in tables:
        if options.param_init:
            _draw_with_param_init(table.weight, options)
        else:  # Xavier's rule would shrink embeddings with the size of the vocabulary, until positions drown them
            table.weight.normal_(std=table.embedding_dim**-0.5)


def _draw_with_param_init(weight: Tensor, options: InitialOptions) -> None:
    if options.param_init_method == "normal":
        weight.normal_(std=options.param_init)
    else:
        weight.uniform_(-options.param_init, options.param_init)


@torch.no_grad()
def load_pretrained(model: Transformer, options: InitialOptions, vocabs: Pair[Vocabulary]) -> None:
    """A language model's one table takes the vectors of either side."""
    sides = [
        (model.encoder or model.decoder, vocabs.src, options.src_embeddings, options.pre_word_vecs_enc),
        (model.decoder, vocabs.tgt, options.tgt_embeddings, options.pre_word_vecs_dec),
    ]
    for stack, vocabulary, vectors, matrix in sides:
        if path := vectors or options.both_embeddings:
            _read_vectors(path, options.embeddings_type, vocabulary, stack.embeddings.weight)
        if matrix:
            _read_matrix(matrix, stack.embeddings.weight)


def _read_vectors(path: str, kind: str | None, vocabulary: Vocabulary, table: Tensor) -> None:
    ids = {token.encode(): number for token, number in vocabulary.ids.items()}
    width, found = table.shape[1], set()
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            token, _, values = line.rstrip().replace(b"\t", b" ").partition(b" ")
            is_header = number == 1 and (kind == "word2vec" or (token.isdigit() and values.isdigit()))
            if is_header or token not in ids:
                continue
            fields = values.split()
            try:
                vector = torch.from_numpy(np.array(fields, dtype=np.float32))
            except ValueError:
                if len(fields) > width:  # GloVe has a few entries of several words, such as ". . ."
                    continue
                raise DataError(f"{path}, line {number:,}: expected a token and numbers, as text.") from None
            if len(vector) != width:
                raise DataError(
                    f"{path}, line {number:,}: the vector has {counted(len(vector), 'number')} but the model's "
                    f"width is {width}. Set hidden_size to the width of the vectors."
                )
            table[ids[token]] = vector
            found.add(token)
    if not found:
        raise DataError(f"{path} has a vector for no token of the vocabulary. Each line must be: token v1 v2 ...")
    log.info("%s has vectors for %s of %s tokens", path, f"{len(found):,}", f"{len(vocabulary):,}")


def _read_matrix(path: str, table: Tensor) -> None:
    try:
        matrix = torch.load(expand(path), map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, LookupError, pickle.UnpicklingError) as error:
        raise DataError(f"cannot read {path} as a tensor. Check the path, and write it with torch.save.") from error
    if not isinstance(matrix, Tensor) or matrix.shape != table.shape:
        raise DataError(f"{path} must hold one tensor of shape {list(table.shape)}: a row for each token.")
    table.copy_(matrix)


@torch.no_grad()
def carry_over(model: Transformer, weights: dict[str, Tensor], old: Pair[Vocabulary], new: Pair[Vocabulary]) -> None:
    """Load `weights`. Rows that belong to a token go to its new id, and new tokens keep the rows that were drawn."""
    own, weights = model.state_dict(), dict(weights)
    by_token = [
        ("encoder.embeddings.weight", old.src, new.src),
        *((name, old.tgt, new.tgt) for name in ("decoder.embeddings.weight", "generator.weight", "generator.bias")),
    ]
    for name, before, after in by_token:
        if name in own and name in weights and before.tokens != after.tokens:
            kept = [token for token in after.tokens if token in before.ids]
            if own[name].shape[1:] == weights[name].shape[1:]:
                rows = weights[name][[before.ids[token] for token in kept]]
                own[name][[after.ids[token] for token in kept]] = rows.to(own[name].device)
                weights[name] = own[name]
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        problem = str(error).splitlines()[1].strip()[:300]
        raise ConfigError(f"the checkpoint's weights do not fit the model: {problem} Remove override_opts.") from error


def freeze(model: Transformer, options: InitialOptions) -> None:
    """A tied table is frozen as soon as one of its uses is."""
    frozen: list[tuple[bool, nn.Module | None]] = [
        (options.freeze_encoder, model.encoder),
        (options.freeze_decoder, model.decoder),
        (options.freeze_word_vecs_enc, model.encoder and model.encoder.embeddings),
        (options.freeze_word_vecs_dec, model.decoder.embeddings),
    ]
    for wanted, module in frozen:
        if wanted and module is not None:
            module.requires_grad_(False)
