"""The commonest operators of TOPI, as the stages that it makes, under its own names for them."""
