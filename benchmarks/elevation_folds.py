"""The five folds of the YCB meshes. They depend on the objects' names alone."""

from collections import defaultdict
from fnmatch import fnmatchcase

from etude.data.cached import id_hash

FOLDS = 5
NEAR_IDENTICAL = (
    *("*_cups", "*_lego_duplo", "*_toy_airplane", "*_colored_wood_blocks", "*_marbles"),
    *("*ball", "*_clamp", "*_screwdriver"),
)


def folds_of(names):
    """Groups go, largest first, to whichever fold has the fewest objects so far."""
    groups = defaultdict(list)
    for name in sorted(names):
        groups[next((p for p in NEAR_IDENTICAL if fnmatchcase(name, p)), name)].append(name)
    folds = [[] for _ in range(FOLDS)]
    for group in sorted(groups.values(), key=lambda group: (-len(group), id_hash(group[0]))):
        min(folds, key=len).extend(group)
    return folds
