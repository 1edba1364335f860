"""Record a run's values, and find where another run parts from them.

Both runs follow their calls with `flow`. The `recorder` writes `sketches` of the results to a
`trace`. The `comparer` finds each result's partner in the `recorded_run`, measures the `distances`,
and holds them to an `allowance` for rounding. `updates` judges an optimiser's steps. The `summary`
makes the `outcome`, which goes to dtprobe's process.
"""
