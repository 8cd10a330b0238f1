"""Finding the lines that `dedup` and `decontaminate` drop."""
