"""The chart, rendered and installed with helm."""
