"""One adapter for each array library. They know programs, and not the catalogue."""
