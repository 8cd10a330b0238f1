"""Hugging Face's tokenizers."""
