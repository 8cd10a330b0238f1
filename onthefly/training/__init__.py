"""The training loop, with its loss, optimizer, validation and resuming."""
