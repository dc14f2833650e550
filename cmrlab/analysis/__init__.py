"""What the motion says about the heart."""
