"""The interpreters of Python and C++, which follow a text without executing it, and what they share."""
