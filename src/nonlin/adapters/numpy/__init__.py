"""NumPy arrays: checking a call, running it, and the shortcut for the common one."""
