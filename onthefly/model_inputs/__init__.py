"""A batch as the keyword arguments of a model of Hugging Face Transformers. Imported only when they are asked for."""
