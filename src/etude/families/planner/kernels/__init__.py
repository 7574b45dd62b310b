"""The planner's inner loops, compiled by numba on first use and cached on disk.

A kernel allocates nothing: it reads the tables of a robot and a scene, so that no code is generated
for either, and writes to arrays that its caller made. All are float32.
"""
