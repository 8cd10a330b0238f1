"""File formats, the line index and the cache."""
