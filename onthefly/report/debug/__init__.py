"""`debug_transforms`: single examples and batches on a terminal."""
