"""The policy's settings and presets."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from etude.data.config import PickConfig
from etude.engine.config import EmaConfig, OptimizerConfig, ScheduleConfig, ValidationConfig
from etude.families.family import EvaluationOptions, Preset, PresetConfig
from etude.families.policy.heads.config import (
    DensePriorConfig,
    HeadConfig,
    MixtureConfig,
    RegressionConfig,
    TransformerPriorConfig,
)
from etude.families.skills.config import (
    STAGES,
    ChunkConfig,
    ChunkSpec,
    SkillsSpec,
    SkillsStage,
    Wrap,
)
from etude.nn.vision.config import EncoderConfig, KeypointConfig, PatchConfig, ResNetConfig
from etude.sim.config import RolloutConfig, SimConfig
from etude.storage.settings import NotNegative, Positive, Settings, Share, free

CLIP = "openai/clip-vit-base-patch32"


@dataclass(frozen=True, kw_only=True)
class SensesConfig(Settings):
    """The observation encoder."""

    history: Positive[int] = 1
    """The steps that are seen: the present one, and those just before it."""
    motion: bool = True
    """Of the earlier steps' state, give how it changed in place of what it was."""
    image_history: bool = False
    """Also encode the earlier steps' images. Otherwise only the state has a history."""
    encoder: EncoderConfig = KeypointConfig()
    """Each camera has its own."""
    image_size: Positive[int] = 96
    """Images are shrunk until their longer side is at most this."""
    differences: NotNegative[int] | None = 64
    """Add up to this many differences between parts of the state that often come near each other,
    such as a hand's x and an object's. None is 64 without cameras, and 0 with them."""
    state_embedding: NotNegative[int] = 0
    """Give each state key a linear layer of this width first, as QueST does."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values["encoder"] = {"architecture": values["encoder"]}
            values["image_history"] = True


@dataclass(frozen=True, kw_only=True)
class AugmentConfig(Settings):
    """Random changes to training observations. Each example draws its own."""

    shift: NotNegative[int] = 0
    """Move images by up to this many pixels."""
    colour: float = 0.0
    """How far to change the brightness, contrast, saturation and hue of nine images in ten."""
    state_noise: NotNegative[float] = 0.0
    """Gaussian noise on each feature of the state, in its standard deviations. Small differences
    stay sharper than positions do, so the policy learns to go by them."""
    place_noise: NotNegative[float] = 0.0
    """More such noise, except on the 12 relative positions that vary least. For few episodes."""
    recovery: NotNegative[float] = 0.0
    """Move joints that follow their commands off the path, by up to this many standard deviations,
    and teach a chunk that returns to it."""
    history_dropout: Share = 0.0
    """The share of examples whose earlier steps are replaced by the present one. The policy then
    learns to act without a history, and to start from rest, not just to continue its motion."""
    repeat_starts: NotNegative[int] = 0
    """Train on each episode's first 3 steps so many more times. Only there does the robot's own
    position not give away where it is going, so those steps teach it to look."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("colour", 0 <= self.colour <= 0.5, "from 0 to 0.5")

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values.setdefault("place_noise", 0.0)
            values["history_dropout"] = 0.0
        if version < 3:
            values["recovery"] = 0.0
        if version < 4:
            values["repeat_starts"] = 0


@dataclass(frozen=True, kw_only=True)
class ActingConfig(Settings):
    """How the trained policy acts."""

    execute: Positive[int] = 4
    """Actions of each chunk that are executed before planning again."""
    temperature: NotNegative[float] = 0.0
    """Above 0, the mixture's component, or each token, is sampled. 0 takes the likeliest."""
    top_k: Positive[int] | None = None
    """Sample from only this many of the likeliest."""


@dataclass(frozen=True, kw_only=True)
class ParentConfig(SkillsStage):
    """The autoencoder to train first, unless --skills names one."""

    preset: str = "skills-small"
    """The preset that gives every value not stated."""


def _parent(preset: str) -> ParentConfig:
    return ParentConfig(preset=preset, **vars(STAGES[preset]))


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(PresetConfig):
    """Train a policy on demonstrations."""

    skills: str | None = free(None)
    """A trained action autoencoder. Without it, one is trained first into RUN/skills."""
    parent: ParentConfig = _parent("skills-small")
    cameras: tuple[str, ...] = ()
    """The cameras to see, or `none`. By default all."""
    text_encoder: str | None = None
    """A hub model or folder that embeds each task's text. By default tasks are only numbered."""
    network: HeadConfig = MixtureConfig()
    senses: SensesConfig = SensesConfig()
    augment: AugmentConfig = AugmentConfig()
    acting: ActingConfig = ActingConfig()
    chunk: ChunkConfig = ChunkConfig()
    """For a head without skills. Skills have their own, --parent.chunk."""
    decoder_loss: NotNegative[float] = 0.0
    """Also train the layers of the skills' decoder, on sampled tokens, with this weight."""
    rollouts: RolloutConfig = RolloutConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("cameras", len(set(self.cameras)) == len(self.cameras), "free of repeats")

    @property
    def uses_parent(self) -> bool:
        return self.network.uses_skills

    @property
    def chunking(self) -> ChunkConfig:
        return self.parent.chunk if self.uses_parent else self.chunk

    def unused(self) -> dict[str, str]:
        head, needs = f"--network.architecture {self.network.architecture}", super().unused()
        if self.skills or (self.init and (self.uses_parent or not self.init_partial)):
            fixed = [f"parent.{name}" for name in vars(self.parent) if name != "chunk"]
            for name in ("chunk.length", "chunk.relative_to", "chunk.scaling"):
                fixed += [name, f"parent.{name}"]
            needs |= dict.fromkeys(fixed, "a run without --init or --skills, which bring their own")
        for name in {"temperature", "top_k"} - {*self.network.sampling}:
            needs[f"acting.{name}"] = f"a head that samples by it, which {head} does not"
        if self.uses_parent:
            needs["augment.recovery"] = "a head without skills"
            return needs | {"chunk": "a head without skills. Those of skills are --parent.chunk.*"}
        skills = f"skill tokens, as policy-skills has, but {head} has no skills"
        return needs | dict.fromkeys(("skills", "parent", "decoder_loss"), skills)

    @property
    def final_simulation(self) -> "PolicyEvaluation | None":
        return PolicyEvaluation(**vars(self.rollouts)) if self.rollouts.env else None


@dataclass(frozen=True, kw_only=True)
class CameraSpec(Settings):
    size: tuple[int, int]
    """The height and width that the network sees."""
    source: tuple[int, int]
    """Those in the training data."""


Ranges = tuple[tuple[float, float], ...]
"""The lowest and the highest value of each dimension."""


@dataclass(frozen=True, kw_only=True)
class RobotSpec(Settings):
    """From the demonstrations. Whatever is empty is unknown."""

    state_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each key whose files name its dimensions."""
    action_names: tuple[str, ...] = ()
    start_range: Ranges = ()
    """Of the state at each episode's first step."""
    is_position: tuple[bool, ...] = ()
    """For each action dimension. The others are velocities or differences."""
    follows: tuple[int, ...] = ()
    """For each action dimension, the state dimension that measures it in the same unit, or −1."""
    largest_step: tuple[float, ...] = ()
    """For each action dimension, its largest change from one step to the next."""


@dataclass(frozen=True, kw_only=True)
class PolicySpec(Settings):
    """All that it takes to rebuild a trained policy."""

    network: HeadConfig
    senses: SensesConfig
    acting: ActingConfig
    chunk: ChunkSpec
    skills: SkillsSpec | None
    cameras: dict[str, CameraSpec]
    state: dict[str, int]
    """The width of each key."""
    state_wraps: tuple[Wrap, ...] = ()
    tasks: tuple[str, ...]
    forgotten: tuple[str, ...] = ()
    """The tasks of --init that its own data lacked."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """For each task that was only held out, the known one under which its episodes are scored."""
    subtasks: bool = True
    """Whether it learnt the instruction of each step, and not only each episode's first."""
    text_encoder: str | None = None
    text_width: int = 0
    fps: float | None = None
    flip: str = "none"
    """How the training frames were mirrored as they were read. Observations get the same."""
    rename: dict[str, str] = field(default_factory=dict)
    """The keys that were renamed as they were read. Observations may use either name."""
    robot: RobotSpec | None = None
    needs_history: bool = False
    """It reads several steps, and was not trained to do without them."""

    @classmethod
    def migrate(cls, values: dict[str, Any], version: int) -> None:
        if version < 2:
            values |= {"state_wraps": [], "forgotten": [], "stand_ins": {}, "subtasks": False}
            values |= {"robot": None, "needs_history": values["senses"]["history"] > 1}


@dataclass(frozen=True, kw_only=True)
class PolicyEvaluation(EvaluationOptions, SimConfig):
    env: str | None = None
    """For a policy: also roll it out in this environment, such as push or metaworld/mt10."""
    count: Positive[int] | None = None
    """Episodes for each task of --env, or problems in --scene."""
    seed: NotNegative[int] = 0
    """Decides those episodes or problems."""
    video: Path | None = None
    """Write the first few episodes of --env to this .mp4, .webm or .gif file."""
    ignore_prompts: bool = False
    """A policy of one task does that, whatever task the data or --env names."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_video("video")
        for name in ("video", "env_args", "env_rename", "max_steps"):
            self.require(
                name, bool(self.env) or not getattr(self, name), "given together with --env"
            )

    @property
    def simulates(self) -> bool:
        return bool(self.env)


@dataclass(frozen=True, kw_only=True)
class PolicyImport(Settings):
    size: tuple[int, int] | None = None
    heads: Positive[int] | None = None
    """The number of attention heads, which weights do not show, if it is not the usual one."""


QUEST_AUGMENT = AugmentConfig(shift=2, colour=0.3)
HISTORY_DROPOUT = 0.5

_SMALL = PolicyConfig(
    batch_size=64,
    lr=3e-3,
    eval_every=500,
    save_every=1000,
    log_every=50,
    optimizer=OptimizerConfig(name="muon", betas=(0.9, 0.99), momentum=0.95, weight_decay=0.1),
    ema=EmaConfig(decay=0.99, every=10),
    validation=ValidationConfig(metric="action_error", max_examples=1024),
    pick=PickConfig(trim_idle=True),
    senses=SensesConfig(history=2, differences=None),
    augment=AugmentConfig(
        shift=4, state_noise=0.1, recovery=0.5, history_dropout=HISTORY_DROPOUT, repeat_starts=5
    ),
    acting=ActingConfig(execute=8, temperature=1),
    chunk=ChunkConfig(length=None),
)
_LARGE = replace(
    _SMALL,
    epochs=100,
    batch_size=128,
    lr=1e-3,
    eval_every=2000,
    save_every=2000,
    network=MixtureConfig(width=512, layers=4, dropout=0.1),
    senses=SensesConfig(
        history=2,
        differences=None,
        image_size=224,
        encoder=KeypointConfig(width=128, layers=6, keypoints=64),
    ),
    augment=replace(_SMALL.augment, shift=10, colour=0.1),
)
_SKILLS = replace(
    _SMALL,
    steps=3000,
    batch_size=128,
    eval_every=250,
    optimizer=OptimizerConfig(betas=(0.9, 0.99), weight_decay=0.1),
    network=DensePriorConfig(),
    senses=SensesConfig(history=2, image_history=True, encoder=PatchConfig(), image_size=64),
    augment=AugmentConfig(state_noise=0.1),
    acting=ActingConfig(),
    chunk=ChunkConfig(),
)
_SECONDS: dict[str, Any] = {
    "steps": 30,
    "batch_size": 16,
    "microbatch_size": 8,
    "eval_every": 15,
    "ema": EmaConfig(decay=0.9),
    "validation": ValidationConfig(metric="action_error", max_examples=16),
    "parent": _parent("skills-tiny"),
    "augment": AugmentConfig(shift=1, colour=0.1, state_noise=0.01),
}
_TINY = replace(
    _SMALL,
    **_SECONDS,
    chunk=ChunkConfig(length=8),
    acting=replace(_SMALL.acting, execute=4),
    network=MixtureConfig(width=32, layers=1, dropout=0.1, components=2),
    senses=SensesConfig(image_size=32, encoder=KeypointConfig(width=16, keypoints=8)),
)
_SKILLS_TINY = replace(
    _SKILLS,
    **_SECONDS,
    network=DensePriorConfig(width=32, layers=1, dropout=0.1, components=2),
    senses=replace(_SKILLS.senses, history=1, image_size=32),
)
_MLP = replace(_SKILLS, network=RegressionConfig())
_FEWSHOT = replace(
    _SKILLS,
    steps=1000,
    lr=1e-3,
    val_fraction=0,
    augment=AugmentConfig(state_noise=0.1, place_noise=0.5),
)
_BASE = PolicyConfig(
    epochs=20,
    batch_size=128,
    lr=1e-4,
    eval_every="1ep",
    save_every=2000,
    optimizer=OptimizerConfig(weight_decay=1e-4, clip=100),
    schedule=ScheduleConfig(warmup=0, final=0.1),
    validation=ValidationConfig(metric="action_error", max_examples=4096),
    parent=_parent("skills-base"),
    pick=PickConfig(trim_idle=True),
    text_encoder=CLIP,
    network=TransformerPriorConfig(
        width=384, layers=6, attention_heads=6, dropout=0.1, components=0
    ),
    senses=SensesConfig(
        motion=False, encoder=ResNetConfig(), image_size=128, differences=0, state_embedding=128
    ),
    augment=QUEST_AUGMENT,
    acting=ActingConfig(execute=8, temperature=1, top_k=5),
)

PRESETS = {
    "policy-tiny": Preset("Seconds on a CPU, for tests.", _TINY),
    "policy-small": Preset("Minutes on a CPU, from cameras or from a state.", _SMALL),
    "policy-large": Preset("The same, wider and at 224 px, for one GPU.", _LARGE),
    "policy-skills-tiny": Preset("Seconds on a CPU, skills included, for tests.", _SKILLS_TINY),
    "policy-skills": Preset("Skill tokens on a CPU, best from a state.", _SKILLS),
    "policy-mlp": Preset("The same without skills: plain behaviour cloning.", _MLP),
    "policy-fewshot": Preset("Teach the policy of --init a few new demonstrations.", _FEWSHOT),
    "policy-base": Preset("QueST's prior, with CLIP and ResNet cameras, for GPUs.", _BASE),
}
