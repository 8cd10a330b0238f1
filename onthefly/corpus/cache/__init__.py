"""The folder of indexes and unpacked files, and how its files are mapped."""
