"""The silicon tracker's hits: particles become sensor crossings, and crossings become clusters and hits."""
