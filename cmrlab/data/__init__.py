"""Studies, their readers, and what finds the heart in them."""
