"""The trackers, and the Tracking that each of them returns."""
