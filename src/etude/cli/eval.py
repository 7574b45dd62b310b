"""etude eval"""

from dataclasses import dataclass

from tyro.conf import Positional

from etude.cli.output import console, print_json
from etude.cli.parsing import parse


@dataclass(frozen=True)
class Arguments:
    """Score a model on the episodes that its run held out, beside its baselines."""

    model: Positional[str]
    """A model folder, a checkpoint, or a run, which means its best/ or else its model/."""
    data: tuple[str, ...] = ()
    """Score all of this data instead."""
    device: str = "auto"
    """cpu, cuda, cuda:N or mps."""
    json: bool = False
    """Print one JSON object."""


def main(argv: list[str]) -> None:
    arguments = parse(Arguments, argv, "etude eval")

    from etude.workflows.evaluation import evaluate, evaluation_data
    from etude.workflows.loading import open_model

    loaded = open_model(arguments.model, arguments.device)
    evaluation = evaluate(loaded, evaluation_data(loaded, arguments.data))
    if arguments.json:
        origin = {"model": str(loaded.folder), "step": loaded.step}
        print_json(evaluation.as_json() | origin)
        return
    console.print(f"{loaded}\n{evaluation.method}\n")
    width = max(len(figure.label) for figure in evaluation.figures) + 2
    for figure, baselines in evaluation.grouped():
        console.print(f"{figure.label:{width}}  {figure.shown}", style="bold")
        for baseline in baselines:
            console.print(f"  {baseline.label:{width - 2}}  {baseline.shown}")
