"""Each algorithm as a researcher would write it in plain JAX: one run as a `scan`, to be vmapped.

A rule takes the workload, and returns its first state, its step and its estimate. Steps are
`size(n)`, and `fast(n)` for a second time scale.
"""
