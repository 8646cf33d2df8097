"""One gate before and after a shift, for the explorer."""
