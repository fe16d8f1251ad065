"""What every Kalman fit is written with: quantities with errors, a track's transport, and the field."""
