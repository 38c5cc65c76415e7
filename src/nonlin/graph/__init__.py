"""Expression graphs: tracing, differentiation, simplification and expansion. Knows no back end."""
