"""Other tools' configs."""
