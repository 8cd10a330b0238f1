"""The kernels of unigram models, which several tokenizers use."""
