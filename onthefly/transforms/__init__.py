"""Transforms: one file per family, each transform beside its options and its kernel."""
