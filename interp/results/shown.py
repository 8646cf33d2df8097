from interp.results.base import shown_examples as shown_examples
