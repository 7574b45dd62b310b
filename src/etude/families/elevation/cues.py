"""What the renderer knows of a built-in view besides its elevation, for each patch.

Learning these too teaches a head where the object is, and gives it many more labels per view.
"""

from enum import IntEnum

MASK_CELLS = 3
"""Each way, in a patch."""
MASK = slice(0, MASK_CELLS**2)
"""The share of each cell that the object covers."""
GEOMETRY = slice(MASK.stop, MASK.stop + 6)
"""The means of `Layer.geometry`."""
SUBJECT = GEOMETRY.stop
"""A `Subject`, the same in every patch."""
CUES = SUBJECT + 1


class Subject(IntEnum):
    UNKNOWN = 0
    """In a user's view, which has no cues. It is taken to be upright."""
    UPRIGHT = 1
    NOTHING = 2
    SEVERAL = 3
    TURNED = 4


WARNINGS = {
    Subject.NOTHING: "no single object stands out",
    Subject.SEVERAL: "there are several objects",
    Subject.TURNED: "the object is on its side or upside down",
}
