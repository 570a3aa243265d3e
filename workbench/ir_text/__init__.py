"""A state as the text that nvFuser prints, and the spellings that the reader of that text shares."""
