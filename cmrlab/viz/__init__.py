"""The cine viewer, the 3D player and plots."""
