"""Tables of timings, drawn with matplotlib."""
