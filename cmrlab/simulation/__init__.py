"""The phantom: its anatomy, its motion and the scanner that images it."""
