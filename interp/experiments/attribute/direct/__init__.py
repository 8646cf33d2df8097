"""Direct contributions to the logit."""
