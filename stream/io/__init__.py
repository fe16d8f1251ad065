"""Files: tables in Parquet, CSV and flat ROOT trees, the field that they record, and writing a file whole."""
