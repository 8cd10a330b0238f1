"""Noise that imitates a hasty typist."""
