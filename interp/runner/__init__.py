"""How any job runs: locally, through a server, on Ray, or as an estimate."""
