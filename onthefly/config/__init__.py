"""The config: its schema, its files and OpenNMT-py's keys."""
