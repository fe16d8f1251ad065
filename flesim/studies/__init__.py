"""Work that ends in a report of its own: the papers, the scan, the validation and the stress test."""
