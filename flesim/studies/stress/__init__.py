"""`flesim stress`: the highest rate that this machine sustains, and the farm that 10 MHz would take."""
