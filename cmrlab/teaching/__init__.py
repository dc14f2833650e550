"""Handing out the lessons and the assignments, and grading."""
