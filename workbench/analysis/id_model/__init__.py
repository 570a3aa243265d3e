"""nvFuser's IdModel: the graphs that sort a fusion's axes into sets, with a reason for each union."""
