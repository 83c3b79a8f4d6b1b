"""Training hooks, one job each."""
