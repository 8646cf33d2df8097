"""The steps of a diagnosis that need the weights."""
