"""States as pictures: a card for each tensor, placed by Graphviz."""
