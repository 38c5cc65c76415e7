"""Every registered function, held to the accuracy contract on every subject."""
