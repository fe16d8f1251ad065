"""From the tracker's hits to fitted tracks: seeds of three hits, a Kalman filter that follows them, the fit."""
