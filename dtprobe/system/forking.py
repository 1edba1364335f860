"""Whether this process may be forked, which saves the start of an interpreter for each child.

A fork is unsafe beside threads or a CUDA context. Only dtprobe's own processes know that they
have neither, so only they allow it.
"""

allowed = False
