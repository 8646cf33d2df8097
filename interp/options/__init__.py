"""The options that several experiments share."""
