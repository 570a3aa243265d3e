"""The data of each pane, in the shape that its module in `static/` shows."""
