"""Attribution to source tokens."""
