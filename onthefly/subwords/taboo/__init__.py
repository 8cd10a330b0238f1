"""Taboo sampling."""
