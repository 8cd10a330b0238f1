"""Corpora: where their bytes come from, how those become records, and reading records by number."""
