"""The transforms that are not tokenizers, one file for each family."""
