"""The fastest way along a curve, by a backward and a forward pass (TOPP-RA, Pham and Pham 2018)."""

from numpy import ndarray

from etude.families.planner.kernels.lanes import kernel


@kernel
def fastest(
    lengths: ndarray, tangents: ndarray, bends: ndarray, acceleration: ndarray, squares: ndarray
) -> None:
    """Lower the squared speeds at a curve's points until no joint's acceleration is too high.

    A joint's is `tangent × u + bend × square`, where u is the acceleration along the curve.

    Args:
        lengths: Of the pieces between the points, (pieces,).
        tangents: Their unit directions, (pieces, dof).
        bends: The change of those for one unit of length.
        squares: (pieces + 1,). At first, speeds that could be held.
    """
    for piece in range(len(lengths) - 1, -1, -1):
        for joint in range(len(acceleration)):
            tangent, twice = tangents[piece, joint], 2 * lengths[piece]
            weight = abs(tangent) - twice * (
                bends[piece, joint] if tangent > 0 else -bends[piece, joint]
            )
            if weight > 0:
                most = abs(tangent) * squares[piece + 1] + twice * acceleration[joint]
                squares[piece] = min(squares[piece], most / weight)
    for piece in range(len(lengths)):
        for joint in range(len(acceleration)):
            tangent = tangents[piece, joint]
            if tangent != 0:
                bend = bends[piece, joint] if tangent > 0 else -bends[piece, joint]
                most = max(acceleration[joint] - bend * squares[piece], 0.0) / abs(tangent)
                squares[piece + 1] = min(
                    squares[piece + 1], squares[piece] + 2 * lengths[piece] * most
                )
