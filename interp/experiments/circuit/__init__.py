"""The heads and MLPs that carry a phase."""
