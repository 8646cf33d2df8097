"""Interventions: edits of sites, gates, grids and caches."""
