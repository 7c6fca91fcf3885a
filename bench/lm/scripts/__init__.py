"""One training script, plain and under each rival. The lines that differ are counted."""
