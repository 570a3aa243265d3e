"""From pasted text to steps."""
