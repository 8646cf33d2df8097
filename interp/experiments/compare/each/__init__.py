"""One model under each of several interventions."""
