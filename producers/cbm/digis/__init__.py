"""The silicon tracker's raw data: crossings become charge on strips, and the front end turns that into digis."""
