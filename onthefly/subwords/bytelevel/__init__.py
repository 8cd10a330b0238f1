"""Byte-level BPE with the ids of the `tokenizers` library, in kernels. `encoder.py` is the way in."""
