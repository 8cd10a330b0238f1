"""What a transform is, and how a row of them runs."""
