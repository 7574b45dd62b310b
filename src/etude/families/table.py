"""Every family, by kind."""

from etude.families.elevation.config import FAMILY as ELEVATION
from etude.families.planner.config import FAMILY as PLANNER
from etude.families.policy.config import FAMILY as POLICY
from etude.families.skills.config import FAMILY as SKILLS
from etude.families.tokenizer.config import FAMILY as TOKENIZER
from etude.families.world.config import FAMILY as WORLD

FAMILIES = {
    family.kind: family for family in (TOKENIZER, WORLD, SKILLS, POLICY, PLANNER, ELEVATION)
}
