"""A C++ interpreter that parses a text and follows it, and leaves its libraries to a `Dialect`."""
