"""Shows a Comparison: in a terminal, in a notebook and as a page."""
