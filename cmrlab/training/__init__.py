"""Training samples, recipes and the one training loop."""
