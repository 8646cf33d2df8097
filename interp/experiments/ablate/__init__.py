"""Head knockouts by phase."""
