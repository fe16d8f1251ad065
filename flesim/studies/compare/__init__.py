"""Models on the same collisions, or runs side by side."""
