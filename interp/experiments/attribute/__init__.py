"""What produced the answer at each phase, or where it was lost. Each method has a folder."""
