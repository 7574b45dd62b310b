"""etude eval"""

from dataclasses import dataclass

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.cli.parsing import parse_given
from etude.data.read_config import RenameConfig
from etude.families.table import FAMILIES
from etude.report.evaluation import Evaluation
from etude.storage.models import StoredModel


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Score a model on the episodes that its run held out, beside its baselines."""

    model: Positional[str]
    """A model folder, a checkpoint, or a run, which means its best/ or else its model/.
    With --env, also a LeRobot checkpoint, or ws://HOST:PORT of an openpi server."""
    data: tuple[str, ...] = ()
    """Score this data instead, but for the episodes that the model was trained on."""
    include_trained: bool = False
    """Score those too."""
    held_out: bool = False
    """--data is where the run's own data lies now. Use only its held-out episodes."""
    read: RenameConfig = RenameConfig()
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    json: bool = False
    """Print one JSON object."""


def main(argv: list[str]) -> None:
    own = [family.evaluation_options for family in FAMILIES.values()]
    arguments, options = parse_given(Arguments, own, argv, "etude eval")

    from etude.workflows.evaluation import evaluate
    from etude.workflows.policies import is_external

    options |= {"held_out": arguments.held_out, "include_trained": arguments.include_trained}
    options |= {"device": arguments.device, "read": vars(arguments.read)}
    evaluation = evaluate(arguments.model, arguments.data, **options)
    if arguments.json:
        print_json(evaluation.to_dict())
        return
    model = evaluation.details["model"]
    console.print(
        f"{model if is_external(model) else StoredModel.find(model)}\n{evaluation.method}\n"
    )
    _print_table(evaluation)
    for warning in evaluation.warnings:
        console.print(f"\nWarning: {warning}")


def _print_table(evaluation: Evaluation) -> None:
    width = max(len(figure.label) for figure in evaluation.figures) + 2
    length = evaluation.series_length
    shown = sorted({0, length // 2 - 1, length - 1} & {*range(length)})

    def row(label: str, value: str, series: list[str]) -> str:
        cells = "".join(f"{series[index]:>9}" for index in shown if series)
        return f"{label:{width}}  {value:<9}{cells}".rstrip()

    if length:
        console.print(row(evaluation.series, "all", [str(n + 1) for n in range(length)]))
    for figure, baselines in evaluation.grouped():
        console.print(row(figure.label, figure.shown, figure.shown_series), style="bold")
        for baseline in baselines:
            console.print(row(f"  {baseline.label}", baseline.shown, baseline.shown_series))
