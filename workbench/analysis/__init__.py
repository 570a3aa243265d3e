"""Facts about a state: ID graphs, replay, loop promotion, inlining limits and bounds."""
