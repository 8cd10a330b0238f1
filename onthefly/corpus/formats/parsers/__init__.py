"""What formats share or import only to read a file, since it needs NumPy or a parser."""
