"""Pods come and go on a small cluster while one fault after another strikes, under a constant recount."""
