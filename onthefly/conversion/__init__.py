"""Checkpoints from the models of other tools."""
