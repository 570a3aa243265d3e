"""What the schedules of both targets share."""
