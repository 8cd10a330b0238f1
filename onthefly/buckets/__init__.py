"""One order in, one bucket of batches out."""
