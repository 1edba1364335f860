"""Watch the PyTorch operations of a running program, and say whose fault a wrong number is.

`launch` runs the program, `children` starts the audit in each `process`, and `threads` reaches all
of that. `mode` intercepts each call. The `auditor` makes the call, adds it to the `history`, and
gives it to the `observers`, whose findings the `reporter` publishes.

This package runs in the user's interpreter, and needs only torch and numpy there.
"""
