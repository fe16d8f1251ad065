"""From digis to clusters, and from clusters to hits."""
