"""Every family, by kind."""

from etude.families.tokenizer.config import FAMILY as TOKENIZER
from etude.families.world.config import FAMILY as WORLD

FAMILIES = {family.kind: family for family in (TOKENIZER, WORLD)}
