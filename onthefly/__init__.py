"""A reproducible streaming data loader for translation and language models."""
