"""Reading users' text, tables and settings."""
