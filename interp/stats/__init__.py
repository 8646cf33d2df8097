"""Statistics over [example, phase] tables. The units are examples or haystacks. No torch."""
