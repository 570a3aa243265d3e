"""Exercises that judge a schedule by what it does."""
