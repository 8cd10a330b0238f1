"""Transforms that teach a model to copy: from its source, or from hints that are put there."""
