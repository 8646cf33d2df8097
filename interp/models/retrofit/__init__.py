"""Chunked compression added to a pretrained model, whose own weights stay as they are."""
