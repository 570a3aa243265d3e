"""What every back end needs to run a call: its arguments, example inputs, memory and cancelling."""
