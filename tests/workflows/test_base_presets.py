"""The reference architectures at full size, on small pictures and a batch of one or two."""

from contextlib import ExitStack
from functools import partial

import pytest
import torch
from stand_ins import data_for, job_of, offline_config

from etude.engine.batches import TrainingSteps
from etude.engine.devices import choose_machine
from etude.engine.distributed.cluster import join
from etude.engine.distributed.replica import Replica
from etude.engine.step.update import Updater
from etude.families.table import FAMILIES

# The published counts are for other data, so ours differ by its shapes. Parents are included.
PUBLISHED = {
    "tokenizer": (146_244_675 + 2_765_633, 0, {"size": [32, 32]}),  # With the discriminator.
    "world": (8_448_261 + 70_631_555, 0.002, {"parent.size": [32, 32], "judge": False}),
    "skills": (6.5e6, 0.01, {}),
    "policy": (20e6 - 0.85e6, 0.01, {}),  # With one camera of the two.
    "planner": (4.0e6, 0.02, {}),
    "elevation": (87_784_730, 0, {"size": 28}),
}


@pytest.mark.parametrize("kind", FAMILIES)
def test_it_has_the_published_size_and_takes_a_step_in_whole_graphs(kind, data_root, monkeypatch):
    (count, tolerance, changes), preset = PUBLISHED[kind], f"{kind}-base"
    changes |= {"batch_size": 2, "microbatch_size": 2, "device": "cpu", "compile": True}
    config = offline_config(preset, data_for(preset, data_root), data_root, **changes)
    job = job_of(config)
    job.recipe.fit(job.train)
    model = job.recipe.export()[0]
    before = [parameter.double().sum() for parameter in model.parameters()]
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))

    # The engine's own step, without the gigabytes of a checkpoint.
    cluster, machine = join(), choose_machine(config, join())
    with ExitStack() as undo:
        replica = Replica(job.recipe, config, cluster, machine.device, undo)
        update = Updater(replica, config, cluster, machine)
        result = update(TrainingSteps.over(job.train, config, cluster)[0], step=0, lr_factor=1)

    assert sum(p.numel() for p in model.parameters()) == pytest.approx(count, rel=tolerance, abs=0)
    assert not result.skipped
    assert [parameter.double().sum() for parameter in model.parameters()] != before
