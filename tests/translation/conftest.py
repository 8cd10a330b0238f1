from checkpoints import lines, make_checkpoint  # noqa: F401
