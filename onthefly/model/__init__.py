"""The Transformer and its checkpoint."""
