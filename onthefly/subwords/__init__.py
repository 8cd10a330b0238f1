"""Tokenizers: the transforms that turn words into pieces, and back."""
