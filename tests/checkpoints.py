"""Tiny models with random weights, and lines for them."""

import pytest
import torch

from onthefly.chain.assets import Assets
from onthefly.config.load import stored_config
from onthefly.model.checkpoint import Checkpoint, build_model
from onthefly.tokens.scheme import Pair
from onthefly.tokens.vocabulary import Vocabulary

WORDS = list("abcdefgh")
TINY = {"layers": 1, "hidden_size": 16, "heads": 2, "transformer_ff": 32, "share_vocab": True}


@pytest.fixture
def make_checkpoint(tmp_path):
    """Writes a tiny model with random weights, whose outputs depend on the input and have many lengths."""

    def make(name="model.pt", seed=0, words=WORDS, tags=(), files=None, step=1, ending=0.5, **settings):
        settings = TINY | {"data": {"corpus": {"path_src": "gone.src", "path_tgt": "gone.tgt"}}} | settings
        reserved = ["<unk>", "<blank>", "<s>", "</s>", *tags]
        vocabulary = Vocabulary.build(dict.fromkeys(words, 1), reserved, multiple=8)
        vocabs = Pair(vocabulary, vocabulary)
        model = build_model(stored_config(settings), vocabs).requires_grad_(False)
        generator = torch.Generator().manual_seed(seed)
        for key, weights in model.named_parameters():
            weights.normal_(1.0 if key.endswith("norm.weight") else 0.0, 0.3, generator=generator)
        model.generator.bias[vocabulary.eos] = ending
        Checkpoint(model.state_dict(), settings, vocabs, Assets(files), step).write(tmp_path / name)
        return str(tmp_path / name)

    return make


@pytest.fixture
def lines():
    generator = torch.Generator().manual_seed(1)
    lengths = torch.randint(1, 9, (12,), generator=generator).tolist()
    return [" ".join(WORDS[i] for i in torch.randint(len(WORDS), (n,), generator=generator)) for n in lengths]
