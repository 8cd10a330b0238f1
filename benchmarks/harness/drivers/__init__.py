"""One driver for each system. It runs in that system's own environment, so the peers' import nothing of onthefly."""
