"""An experiment's prompts."""
