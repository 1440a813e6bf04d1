"""A real control plane and stand-in nodes for black-box tests. Nothing here imports the product."""
