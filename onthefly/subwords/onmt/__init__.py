"""The OpenNMT Tokenizer."""
