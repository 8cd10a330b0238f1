"""`@kernel`, its cache on disk, and machine instructions."""
