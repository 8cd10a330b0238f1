"""Producers, the dealer and the queues: the only code that knows about loader processes."""
