"""What is booked and held, per card and per node."""
