"""Loop promotion: which axis a loop really runs as, once a broadcast shares it with real axes."""
