"""`simulate`: a trace whose pods wait, on the engine and on a plain queue."""
