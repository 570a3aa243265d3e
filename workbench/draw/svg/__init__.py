"""A scene as SVG. Graphviz only places the boxes; everything in them is written here."""
