"""The exercises of the course, a module for each lesson. Their hints and solutions are in here."""
