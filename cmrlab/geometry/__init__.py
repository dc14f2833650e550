"""Grids, motion fields and meshes, all in RAS+ millimetres."""
