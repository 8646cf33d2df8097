"""The result of each method of ``interp.attribute``."""
