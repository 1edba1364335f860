"""Code whose kernels no dispatch mode sees: compiled graphs, CUDA graphs and Triton's kernels.

`watching` makes one call of each run. The reference of a compiled graph is the graph that Dynamo
captured, run eagerly. That comes before AOTAutograd and all of Inductor, so it shares none of
their faults, and Dynamo captures it also when their caches are warm.
"""
