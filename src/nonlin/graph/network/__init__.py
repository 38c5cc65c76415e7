"""Network graphs, which are to matrices what a formula's graph is to numbers."""
