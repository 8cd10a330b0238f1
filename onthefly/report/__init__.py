"""The debug view and the data report."""
