"""What the benchmark scripts share. Run the scripts from the project's root."""
