"""The notebook UI."""
