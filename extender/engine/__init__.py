"""Every decision. It is told the time and what happens, and answers with values and effects."""
