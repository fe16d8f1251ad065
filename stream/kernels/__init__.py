"""What compiled code is written with: vector lanes, the devices that run them, and the compile cache."""
