"""Which file holds each side's vocabulary."""

from onthefly.config.schema import Config
from onthefly.errors import ConfigError
from onthefly.tokens.scheme import Pair


def vocabulary_files(config: Config) -> Pair[str | None]:
    if config.has_one_vocabulary:
        return Pair(config.src_vocab, config.src_vocab)
    if (config.src_vocab is None) != (config.tgt_vocab is None):
        raise ConfigError("set both src_vocab and tgt_vocab, or src_vocab with share_vocab: true.")
    files = Pair(config.src_vocab, config.tgt_vocab)
    return files.swapped() if config.reverse else files
