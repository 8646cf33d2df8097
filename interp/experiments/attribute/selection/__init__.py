"""Overruling the indexer."""
