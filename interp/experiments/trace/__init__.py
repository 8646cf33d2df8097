"""One prompt, token by token."""
