"""A scene as a few layers that move (Wang and Adelson 1994; Jojic and Frey 2001).

The last true frame is cut into sprites once. Each imagined frame samples those same pixels through
a homography for each sprite, so nothing blurs or melts with time, and a step of the dynamics is a
small MLP, which can be trained through long rollouts.
"""
