"""The slots that each gate prefers."""
