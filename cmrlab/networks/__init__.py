"""The neural networks and their shipped weights."""
