"""The study behind ``docs/seeds.md``."""
