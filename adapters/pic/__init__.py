"""PIC simulation: the built-in solver, outside codes, and the queue that runs them."""
