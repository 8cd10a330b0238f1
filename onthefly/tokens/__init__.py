"""Ragged arrays, symbols, vocabularies and random numbers."""
