"""Back ends run graphs. They know no function by name, and no array library."""
