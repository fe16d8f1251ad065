"""Statistics: values with errors, peaks, fits, figures of merit, and the bounds that a figure is held to."""
