"""The config: its schema and its files."""
