"""From a weak phase to its cause and its remedy, by way of the other experiments."""
