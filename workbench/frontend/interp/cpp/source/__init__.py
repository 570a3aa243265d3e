"""C++ as text: where the code is, its statements, its macros and its syntax trees."""
