"""`etude export`: a policy as a file that runs without PyTorch."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from etude.cli.output import console
from etude.cli.parsing import parse
from etude.errors import ConfigError, RunError, import_extra
from etude.storage.home import expanded


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Write a policy and its preprocessing as one ONNX file, and check it against PyTorch."""

    model: Positional[str]
    """A policy: a model folder, a checkpoint, or a run, which means its best/ or else model/."""
    onnx: Path
    """The file to write, such as policy.onnx."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude export")
    path = expanded(arguments.onnx)
    if path.is_dir() or (path.exists() and path.suffix.lower() != ".onnx"):
        raise ConfigError(
            f"--onnx {path} exists, and is no .onnx file. Name one, like policy.onnx."
        )
    for module in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(module, "onnx")

    from etude.families.policy.deploy.onnx_export import ACTIONS, export_onnx
    from etude.families.policy.model import Policy
    from etude.workflows.loading import load_as

    policy = load_as(Policy, arguments.model, "cpu")
    try:
        exported = export_onnx(policy, path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror}. Choose another --onnx.") from error

    chunk = policy.spec.chunk
    console.print(f"Model: {policy.source}")
    for name, layout in exported.inputs.items():
        console.print(f"Input {name}: {layout}")
    console.print(f"Output {ACTIONS}: float (batch, {chunk.length}, {chunk.width})")
    if policy.sampler.temperature and policy.network.noise_size:
        console.print("The policy samples its tokens, but the file takes the likeliest.")
    console.print(
        f"It agrees with PyTorch on {exported.agreeing} of {exported.probes} made-up observations, "
        f"within {exported.largest_difference:.1e}.\nWrote {path}"
    )
