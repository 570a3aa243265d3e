"""Real compilers, each run in a subprocess that is sent data and never a pasted text."""
