"""Draw, mix, bucket, batch and state, as pure functions."""
