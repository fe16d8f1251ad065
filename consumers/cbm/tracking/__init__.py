"""From the silicon tracker's hits to fitted tracks: seeds of three hits, a Kalman filter that follows them, and the fit."""
