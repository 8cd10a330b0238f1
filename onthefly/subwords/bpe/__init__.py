"""Byte-pair encoding, and subword-nmt's models."""
