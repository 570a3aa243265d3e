"""What a fusion computes, worked out in NumPy from its ops alone. It shares no code with lowering."""
