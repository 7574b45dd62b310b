"""The planner's settings and presets."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from etude.engine.config import EmaConfig, OptimizerConfig, ScheduleConfig, ValidationConfig
from etude.errors import ConfigError
from etude.families.family import EvaluationOptions, Preset, PresetConfig
from etude.families.planner.scenes.files import BUILT_IN
from etude.families.planner.scenes.spec import Scene
from etude.storage.settings import NotNegative, Positive, Settings, Share

if TYPE_CHECKING:
    from etude.data.episode import Dataset

GROUPS = 8
"""Of the U-Net's group normalisation."""


@dataclass(frozen=True, kw_only=True)
class PathConfig(Settings):
    """The numbers that stand for a trajectory."""

    form: Literal["spline", "states", "positions"] = "spline"
    """What is denoised: a B-spline's control points, each waypoint's position and velocity as in
    the reference, or its position alone."""
    control_points: int = 24
    """Of the spline. More follow tighter turns."""
    horizon: int = 64
    """Waypoints in a trajectory."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("control_points", self.control_points >= 4, "at least 4")
        enough = self.horizon >= self.control_points
        self.require("horizon", enough, f"at least the {self.control_points} control points")

    @property
    def length(self) -> int:
        return self.control_points if self.form == "spline" else self.horizon


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Settings):
    """The denoiser."""

    architecture: Literal["mlp", "unet"] = "mlp"
    """`mlp` sees a whole trajectory at once, and learns in minutes on a CPU. `unet` is the
    reference's temporal U-Net."""
    width: Positive[int] = 256
    """Size of the MLP's hidden vectors, or channels in the U-Net's first level."""
    depth: Positive[int] = 3
    """The MLP's residual blocks, or the U-Net's levels, each twice as wide as the one before."""

    def __post_init__(self) -> None:
        super().__post_init__()
        divides = self.architecture == "mlp" or self.width % GROUPS == 0
        self.require("width", divides, f"a multiple of {GROUPS}")


@dataclass(frozen=True, kw_only=True)
class DiffusionConfig(Settings):
    """How noise is added, and what the network is asked for."""

    levels: int = 25
    """Of noise."""
    schedule: Literal["exponential", "cosine"] = "exponential"
    """How the noise grows."""
    predicts: Literal["clean", "noise"] = "clean"
    """The trajectory itself, or the noise in it as in the reference. The MLP needs `clean`."""
    passes: Positive[int] = 5
    """Calls of the network that the few-step sampler makes, unless it is told otherwise."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values["passes"] = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("levels", self.levels >= 2, "at least 2")


@dataclass(frozen=True, kw_only=True)
class GuidanceConfig(Settings):
    """One step of the few-step sampler's guidance."""

    probes: int = 40
    """Points along the path at which collisions are checked. They shift at each step."""
    margin_scale: NotNegative[float] = 1.0
    """The clearance to aim for, as a multiple of the scene's margin."""
    longest_step: Positive[float] = 0.02
    """As a share of the diagonal of the joints' limits."""
    smoothness: NotNegative[float] = 0.1
    """Weight of the squared accelerations."""
    tension: NotNegative[float] = 0.0
    """Weight of the squared speeds, which shortens the path."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("probes", 0 < self.probes <= 4096, "from 1 to 4,096")


@dataclass(frozen=True, kw_only=True)
class SamplerConfig(Settings):
    """How trajectories are drawn from a model."""

    name: Literal["few-step", "reference"] = "few-step"
    """`reference` passes through every level of noise, and is guided by autograd."""
    guided: bool = True
    """Steer the samples by the costs."""
    passes: Positive[int] | None = None
    """Few-step: calls of the network. By default the model's own --diffusion.passes."""
    steps_between: NotNegative[int] = 1
    """Few-step: steps of guidance after each pass but the first and the last."""
    steps_after: NotNegative[int] = 16
    """Few-step: the most steps of guidance after the last pass. A free sample stops early."""
    temperature: float = 3.0
    """Few-step: the first noise is scaled by 1 for the first sample, rising to this for the last.
    Higher gives more varied, longer samples."""
    guidance: GuidanceConfig = GuidanceConfig(probes=32, longest_step=0.025, smoothness=0.3)
    collision_weight: NotNegative[float] = 1e-2
    """Reference: weight of the obstacle, wall and self-collision costs."""
    smoothness_weight: NotNegative[float] = 1e-7
    """Reference: weight of the smoothness cost."""
    points_between: NotNegative[int] = 1
    """Reference: points between two waypoints at which collisions also cost."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("temperature", 0 <= self.temperature <= 1000, "from 0 to 1,000")


@dataclass(frozen=True, kw_only=True)
class SearchConfig(Settings):
    """How one problem is solved, with or without a model."""

    searches: int = 3
    """How many times to search with RRT-Connect, unless a path is nearly straight. More give
    shorter paths."""
    optimize: bool = True
    """Shorten and smooth the path, and move it away from obstacles. Without, the first free path
    is returned, which is quickest."""
    duration: float = 0.0
    """Take at least so many seconds. By default as few as the limits allow."""
    seed: int = 0
    """Decides the searches and the samples."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("searches", 0 < self.searches <= 1000, "from 1 to 1,000")
        self.require("seed", 0 <= self.seed < 2**63, "0 or more, and below 2^63")
        self.require("duration", 0 <= self.duration <= 1e6, "from 0 to 1,000,000")


@dataclass(frozen=True, kw_only=True)
class PlanConfig(SearchConfig):
    """How a model solves one problem."""

    samples: int = 100
    """How many trajectories the model draws."""
    repair: bool = True
    """If none is free, optimise the near misses further."""
    fallback: bool = True
    """If there is still none, search with RRT-Connect."""
    sampler: SamplerConfig = SamplerConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("samples", 0 < self.samples <= 100_000, "from 1 to 100,000")


@dataclass(frozen=True, kw_only=True)
class CollectConfig(Settings):
    """Which trajectories are collected."""

    count: Positive[int] = 4000
    """How many pairs of a start and a goal."""
    per_pair: Positive[int] = 3
    """How many paths to search for between each."""
    clutter: bool = False
    """For an arm: add new random shelves, tables and bins for each pair, and put the goal among
    them. A model then learns the arm, and not one scene."""
    seed: NotNegative[int] = 0
    """Decides the pairs and the paths."""
    processes: Positive[int] | None = None
    """By default one for each core. The result is the same."""


@dataclass(frozen=True, kw_only=True)
class PlannerSpec(Settings):
    """All that it takes to rebuild a trained planner."""

    scene: Scene
    """The one that it was trained in."""
    path: PathConfig = PathConfig()
    network: NetworkConfig = NetworkConfig()
    diffusion: DiffusionConfig = DiffusionConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_fit(self.path, self.network, self.diffusion)


@dataclass(frozen=True, kw_only=True)
class PlannerConfig(PresetConfig):
    """Train a model that proposes collision-free trajectories through a scene."""

    scene: str | None = None
    """A YAML file or a built-in name. By default the scene that the data was collected in."""
    path: PathConfig = PathConfig()
    network: NetworkConfig = NetworkConfig()
    diffusion: DiffusionConfig = DiffusionConfig()
    reverse: bool = True
    """Also train on each trajectory backwards."""
    sub_paths: Share = 0.5
    """Spline: the share of examples that are a random stretch of a trajectory."""

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_fit(self.path, self.network, self.diffusion)

    def examples_in(self, dataset: "Dataset", digests: list[str]) -> list[str]:
        """Two paths between the same start and goal answer one problem."""
        from etude.families.planner.paths import problem_names

        return problem_names(dataset, digests)

    @property
    def files(self) -> tuple[str, ...]:
        return () if self.scene in BUILT_IN else ("scene",)


@dataclass(frozen=True, kw_only=True)
class PlannerEvaluation(EvaluationOptions):
    scene: str | None = None
    """For a planner: solve problems in this scene instead, a YAML file or a built-in name."""
    problems: str | None = None
    """For a planner: a JSON file of starts and goals. By default they are drawn at random."""
    count: Positive[int] | None = None
    seed: NotNegative[int] = 0

    @property
    def simulates(self) -> bool:
        return bool(self.scene)

    @property
    def scores_data(self) -> bool:
        return not self.scene


@dataclass(frozen=True, kw_only=True)
class PlannerImport(Settings):
    data: str | None = None
    """For a planner: the trajectories that it was trained on, whose range its weights omit."""
    scene: str | None = None
    """For a planner: the scene that it was trained in. By default the one that its folder names."""


def _check_fit(path: PathConfig, network: NetworkConfig, diffusion: DiffusionConfig) -> None:
    if network.architecture == "mlp" and diffusion.predicts != "clean":
        raise ConfigError("--network.architecture mlp needs --diffusion.predicts clean.")
    if network.architecture == "unet" and path.length % (unit := 2 ** (network.depth - 1)):
        flag = "control-points" if path.form == "spline" else "horizon"
        raise ConfigError(
            f"A U-Net of {network.depth} levels needs --path.{flag} to be a multiple of {unit}, "
            f"not {path.length}."
        )


_TINY = PlannerConfig(
    steps=40,
    batch_size=16,
    microbatch_size=8,
    lr=3e-3,
    eval_every=20,
    ema=EmaConfig(decay=0.9),
    validation=ValidationConfig(max_examples=8),
    network=NetworkConfig(width=32, depth=2),
)
_SMALL = PlannerConfig(
    steps=6000,
    batch_size=512,
    lr=3e-3,
    eval_every=1000,
    save_every=1000,
    val_fraction=0.05,
    optimizer=OptimizerConfig(betas=(0.9, 0.99), weight_decay=0.05),
    schedule=ScheduleConfig(name="linear"),
    ema=EmaConfig(decay=0.995),
    validation=ValidationConfig(patience=3),
)
# Narrow and with few passes, so that it costs less than the guidance that it saves. A stretch
# of a path would end where no furniture is.
_ARM = replace(
    _SMALL,
    steps=4000,
    val_fraction=0.02,
    network=NetworkConfig(width=128, depth=2),
    diffusion=DiffusionConfig(passes=2),
    sub_paths=0.0,
)
_BASE = PlannerConfig(
    steps=500_000,
    batch_size=128,
    lr=3e-4,
    eval_every=20_000,
    save_every=50_000,
    val_fraction=0.05,
    precision="fp32",
    optimizer=OptimizerConfig(name="adam", weight_decay=0),
    schedule=ScheduleConfig(name="constant", warmup=0),
    ema=EmaConfig(decay=0.995, every=10, start=1000, warmup=False),
    validation=ValidationConfig(patience=5),
    path=PathConfig(form="states"),
    network=NetworkConfig(architecture="unet", width=32, depth=4),
    diffusion=DiffusionConfig(predicts="noise"),
    reverse=False,
    sub_paths=0.0,
)

PRESETS = {
    "planner-tiny": Preset("Seconds on a CPU, for tests.", _TINY),
    "planner-small": Preset("Ten minutes on a CPU. An MLP over splines.", _SMALL),
    "planner-arm": Preset("Minutes on a CPU, on --clutter data. For any scene of one arm.", _ARM),
    "planner-base": Preset("Motion Planning Diffusion's temporal U-Net, for GPUs.", _BASE),
}
