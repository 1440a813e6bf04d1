"""What the waiting pods need: moves, then more nodes."""
