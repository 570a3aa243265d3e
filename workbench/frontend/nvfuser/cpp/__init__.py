"""nvFuser's C++ tests, read by interpreting their syntax trees."""
