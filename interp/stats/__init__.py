"""Statistics over [example, phase] tables. Examples are the unit of resampling. No torch."""
