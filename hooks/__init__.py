"""The hooked model, its sites, interventions and adapters. Imported as ``interp.hooks``."""
