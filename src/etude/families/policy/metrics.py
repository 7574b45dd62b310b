"""How near a policy's chunks are to held-out demonstrations, beside doing nothing new."""

import numpy as np
import torch
from torch.utils.data import default_convert

from etude.data.corpus import Corpus
from etude.engine.validation import spread
from etude.families.policy.config import PolicyEvaluation
from etude.families.policy.examples import Examples, examples_of
from etude.families.policy.model import Policy
from etude.families.policy.shapes import check_suits, with_tasks_of
from etude.families.skills.chunks import mean_error
from etude.report.evaluation import Evaluation, Figure

_MOST_CHUNKS = 4096
_AT_ONCE = 128


@torch.no_grad()
def evaluate(model: Policy, corpus: Corpus, options: PolicyEvaluation) -> Evaluation:
    check_suits(corpus.datasets, model.spec)
    tasks = with_tasks_of(corpus.datasets, ())
    prompts = model.tasks.inputs(tasks).to(model.device)
    dataset = examples_of(corpus, model.spec, tasks)
    indices, errors, numbers = np.array(spread(len(dataset), _MOST_CHUNKS)), [], []
    generator = torch.Generator().manual_seed(options.seed)
    for first in range(0, len(indices), _AT_ONCE):
        batch = default_convert(dataset.read_batch(indices[first : first + _AT_ONCE]))
        examples = Examples.of({k: v.to(model.device) for k, v in batch.items()}, model.spec)
        inputs = examples.inputs._replace(task=prompts[examples.inputs.task])
        noise = torch.rand(len(inputs.task), model.network.noise_size, generator=generator)
        guesses = (model(inputs, noise.to(model.device)), examples.previous)
        numbers.append(examples.inputs.task)
        errors.append(
            torch.stack([mean_error(g, examples.actions, examples.real) for g in guesses])
        )
    both, task_of = torch.cat(errors, dim=1).cpu().double(), torch.cat(numbers).cpu()
    error, baseline = both.mean(dim=1).tolist()
    by_task = {tasks[n]: both[0, task_of == n].mean().item() for n in task_of.unique().tolist()}
    method = (
        f"Mean absolute error of {len(indices):,} chunks of {model.spec.chunk.length} actions, in "
        "the data's units."
    )
    if len(by_task) > 1:
        worst = max(by_task, key=by_task.__getitem__)
        method += f" Of {len(by_task):,} tasks, “{worst}” has the largest, {by_task[worst]:#.4g}."
    return Evaluation(
        method,
        [
            Figure("action_error", "Action error", error),
            Figure(
                "action_error_baseline",
                "Repeating the previous action",
                baseline,
                baseline_for="action_error",
            ),
        ],
        {"action_error_by_task": by_task},
    )
