"""Shifting the gates or the windows."""
