"""Vertices: a collision's primary one, and the fit of two particles to a decay point."""
