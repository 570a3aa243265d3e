"""How far one tensor's loops can be replayed onto, and shared with, its neighbours."""
