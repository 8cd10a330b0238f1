"""Counting, loading and learning vocabularies."""
