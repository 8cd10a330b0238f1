"""Raw text to raw text with a model."""
