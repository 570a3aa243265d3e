"""The readers of what nvFuser's users write, and of what nvFuser prints."""
