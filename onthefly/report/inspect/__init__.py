"""`inspect`: the report on a whole config."""
