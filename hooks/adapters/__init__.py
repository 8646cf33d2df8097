"""One file for each architecture that can be hooked."""
