"""Which parts of a recipe each phase trains, and which are frozen."""

from torch import nn

from etude.engine.recipe import Recipe
from etude.errors import ConfigError


class Roles:
    """The recipe's phases, resolved to names, since sharding replaces the parameters."""

    def __init__(self, recipe: Recipe) -> None:
        self.phases = dict(recipe.phases())
        self.first = next(iter(self.phases), "")
        names = {id(parameter): name for name, parameter in recipe.named_parameters()}
        self.trained: dict[str, list[str]] = {}
        for key, phase in self.phases.items():
            held = [p for part in phase.modules for p in _parameters(part) if p.requires_grad]
            if not held or any(id(parameter) not in names for parameter in held):
                raise ConfigError(f"Phase {key!r} must hold trainable parameters of the recipe.")
            self.trained[key] = list(dict.fromkeys(names[id(parameter)] for parameter in held))
        if not any(phase.first_step == 0 for phase in self.phases.values()):
            raise ConfigError("At least one phase must have first_step=0.")

        self.set_modes(recipe)
        persistent = recipe.state_dict(keep_vars=True)
        self.live_buffers = [
            name
            for name, _ in recipe.named_buffers()
            if name in persistent and recipe.get_submodule(name.rpartition(".")[0]).training
        ]

    def parameters(self, recipe: Recipe) -> dict[str, dict[str, nn.Parameter]]:
        """By phase, then by name."""
        return {
            phase: {name: recipe.get_parameter(name) for name in names}
            for phase, names in self.trained.items()
        }

    def set_modes(self, recipe: Recipe) -> None:
        """Train mode for the phases' modules and whatever contains them; eval for the rest."""
        recipe.eval()
        for phase in self.phases.values():
            for part in phase.modules:
                if isinstance(part, nn.Module):
                    part.train()
        for module in reversed(list(recipe.modules())):
            module.training |= any(child.training for child in module.children())
        recipe.training = True

    def prefix(self, phase: str) -> str:
        """What goes before the names of a phase's values."""
        return "" if phase == self.first else f"{phase}/"

    def summary(self, recipe: Recipe) -> str:
        """A table of parameter counts, by module two levels down and by phase."""
        counts: dict[tuple[str, str], int] = {}
        trained = {phase: set(names) for phase, names in self.trained.items()}
        for name, parameter in recipe.named_parameters():
            module = ".".join(name.split(".")[:-1][:2]) or name
            role = ", ".join(phase for phase in trained if name in trained[phase]) or "frozen"
            counts[module, role] = counts.get((module, role), 0) + parameter.numel()
        counts["total", ""] = sum(counts.values())
        width = max(len(module) for module, _ in counts)
        rows = (f"  {module:{width}} {n:>13,}  {role}" for (module, role), n in counts.items())
        return "\n".join(["Parameters:", *map(str.rstrip, rows)])


def _parameters(part: nn.Module | nn.Parameter) -> list[nn.Parameter]:
    return list(part.parameters()) if isinstance(part, nn.Module) else [part]
