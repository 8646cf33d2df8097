"""What the commands share. Nothing here imports torch."""
