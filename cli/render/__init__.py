"""Reports, for the terminal."""
