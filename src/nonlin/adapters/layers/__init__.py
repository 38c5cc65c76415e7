"""Runs network graphs: as one script, with a script for each layer, or on an array library's own products."""
