"""`etude export`: a policy as a file that runs without PyTorch."""

from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.errors import ConfigError, RunError, import_extra
from etude.storage.home import expanded


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write a policy and its preprocessing as one ONNX file, or as a folder for LeRobot."""

    model: Positional[str]
    """A policy: a model folder, a checkpoint, or a run, which means its best/ or else model/."""
    onnx: Path | None = None
    """The file to write, such as policy.onnx. It is checked against PyTorch."""
    greedy: bool = False
    """Make the ONNX file take the likeliest chunk, even if the policy samples."""
    lerobot: Path | None = None
    """The folder to write, for `lerobot-rollout --policy.path`."""


def main(arguments: Arguments) -> None:
    if not (arguments.onnx or arguments.lerobot):
        raise ConfigError("Say what to write: --onnx FILE.onnx, or --lerobot FOLDER.")
    if arguments.greedy and not arguments.onnx:
        raise ConfigError("--greedy does nothing here. It needs --onnx.")
    if arguments.onnx:
        _onnx(arguments.model, expanded(arguments.onnx), arguments.greedy)
    if arguments.lerobot:
        _lerobot(arguments.model, expanded(arguments.lerobot))


def _lerobot(model: str, folder: Path) -> None:
    from etude.families.policy.deploy.lerobot import export_lerobot
    from etude.families.policy.model import Policy
    from etude.workflows.loading import load_as

    policy = load_as(Policy, model, "cpu")
    export_lerobot(policy, folder)
    rate = f" --fps={policy.fps:g}" if policy.fps else ""
    console.print(
        f"Model: {policy.source}\nWrote {folder}. Give lerobot-rollout --policy.path={folder}{rate}"
    )


def _onnx(model: str, path: Path, greedy: bool) -> None:
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
        raise ConfigError(
            f"--onnx {path} exists, and is no .onnx file. Name one, like policy.onnx."
        )
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module, "onnx")

    from etude.families.policy.deploy.onnx_export import ACTIONS, export_onnx
    from etude.families.policy.model import Policy
    from etude.workflows.loading import load_as

    policy = load_as(Policy, model, "cpu")
    if greedy:
        policy.sampler = replace(policy.sampler, temperature=0)
    try:
        exported = export_onnx(policy, path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. Choose another --onnx.") from error

    chunk = policy.spec.chunk
    console.print(f"Model: {policy.source}")
    for name, layout in exported.inputs.items():
        console.print(f"Input {name}: {layout}")
    console.print(f"Output {ACTIONS}: float (batch, {chunk.length}, {chunk.width})")
    if policy.samples:
        console.print("Like the policy, it samples its chunks. --greedy takes the likeliest.")
    console.print(
        f"It agrees with PyTorch on {exported.agreeing} of {exported.probes} made-up observations, "
        f"within {exported.largest_difference:.1e}.\nWrote {path}"
    )
