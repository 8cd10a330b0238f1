"""Model, trainer, checkpoints and decoding."""
