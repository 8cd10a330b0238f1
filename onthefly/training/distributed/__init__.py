"""Launching consumers, and what they agree on."""
