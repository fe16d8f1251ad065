"""What travels: time slices, tracks, candidates and truth; and the geometry, the field and the channels."""
