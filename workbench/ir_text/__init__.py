"""How nvFuser spells things, for all that reads or writes its languages, and a state as its printed IR."""
