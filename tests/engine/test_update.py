"""The engine's updates against plain PyTorch."""

import re

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import default_collate

import etude
from etude.data.order import order_of
from etude.engine.step.muon import orthogonalise
from tests.engine.recipes import (
    Gan,
    Masked,
    Points,
    Regression,
    Stateful,
    WithBatchNorm,
    assert_same_run,
    config,
    rows,
    run,
    weights,
)

STEADY = {"schedule.name": "constant", "schedule.warmup": 0}


def batches(data, steps=12, size=8):
    order = order_of(data, 0)
    for step in range(steps):
        yield default_collate([data[i] for i in order.indices(step * size, size).tolist()])


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("adamw", torch.optim.AdamW),
        ("adam", torch.optim.Adam),
        ("sgd", lambda groups: torch.optim.SGD(groups, momentum=0.9)),
    ],
)
@pytest.mark.parametrize("microbatch", [8, 3])
def test_a_run_equals_a_plain_loop(tmp_path, name, reference, microbatch):
    data = Points(jitter=0)
    optimizer = {"name": name, "clip": 0.3, "weight_decay": 0.2, "lr_multipliers": {"net.2": 0.1}}
    changes = {"optimizer": optimizer, "microbatch_size": microbatch} | STEADY
    trained = run(tmp_path, Regression(dropout=0), data, **changes)

    plain, losses = Regression(dropout=0), []
    optimizer = reference(
        [
            {
                "params": [p],
                "lr": 0.001 if "net.2" in n else 0.01,
                "weight_decay": 0.2 * (p.ndim > 1),
            }
            for n, p in plain.named_parameters()
        ]
    )
    for batch in batches(data):
        loss = plain(batch, "main", 0)["loss"].mean()
        loss.backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.3)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    torch.testing.assert_close(trained.state_dict(), plain.state_dict())
    assert [row["train/loss"] for row in rows(tmp_path)] == pytest.approx(losses, rel=1e-5)


def test_masked_terms_are_averaged_over_the_whole_step(tmp_path):
    data = Points(jitter=0)
    sgd = {"name": "sgd", "momentum": 0, "clip": None, "weight_decay": 0}
    trained = run(tmp_path, Masked(dropout=0), data, microbatch_size=2, optimizer=sgd, **STEADY)

    plain = Masked(dropout=0)
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.01)
    for batch in batches(data):
        error = plain.net(batch["x"]) - batch["y"]
        loss = error[batch["mask"]].square().mean() + error[~batch["mask"]].abs().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    torch.testing.assert_close(trained.state_dict(), plain.state_dict())
    assert rows(tmp_path)[-1]["train/loss"] == pytest.approx(loss.item())


def test_a_term_with_no_valid_items_is_zero(tmp_path):
    data = Points()
    data.mask[:] = False
    run(tmp_path, Masked, data)
    assert {(row["train/inside"], row["skipped_steps"]) for row in rows(tmp_path)} == {(0, 0)}


def test_each_phase_moves_only_its_own_modules(tmp_path):
    def moved(recipe):
        start = Gan().state_dict()
        changed = (k for k, v in recipe.state_dict().items() if not torch.equal(v, start[k]))
        return {name.partition(".")[0] for name in changed}

    assert moved(run(tmp_path, Gan, stop_after=2)) == {"generator"}
    recipe, modes = Gan(), set()
    for name, part in recipe.named_children():
        part.register_forward_hook(
            lambda module, *_, name=name: (
                (torch.is_grad_enabled() and modes.add((name, module.training))) or None
            )
        )
    assert moved(run(tmp_path, recipe)) == {"generator", "critic"}
    assert modes == {("generator", True), ("critic", True), ("frozen", False)}
    assert all(parameter.requires_grad for parameter in recipe.parameters())
    assert ["train/critic/loss" in row for row in rows(tmp_path)] == [False] * 2 + [True] * 10


def test_after_step_gets_the_sum_over_the_whole_batch(tmp_path):
    data = Points(jitter=0)
    expected = sum(batch["x"].abs().sum(0) for batch in batches(data))
    torch.testing.assert_close(run(tmp_path, Stateful, data).seen, expected)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
@pytest.mark.parametrize("recipe", [WithBatchNorm, Stateful, Gan])
def test_a_nan_step_changes_nothing_and_names_its_example(tmp_path, caplog, recipe, optimizer):
    culprit = int(order_of(Points(), 0).indices(3 * 8 + 5, 1)[0])
    arguments = {"data": Points(poisoned=[culprit]), "optimizer.name": optimizer}
    before = run(tmp_path, recipe, stop_after=3, **arguments).state_dict()
    after = run(tmp_path, recipe, stop_after=4, **arguments).state_dict()
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    named = re.search("Skipped step 4: the loss is NaN or infinite for (.*)[.]", caplog.text)[1]
    assert f"example {culprit}" in named.split(", ")
    # BatchNorm spreads a NaN over its microbatch.
    assert named.count("example") == (4 if recipe is WithBatchNorm else 1)

    final = run(tmp_path, recipe, **arguments).state_dict()
    assert all(tensor.isfinite().all() for tensor in final.values())
    assert rows(tmp_path)[-1]["skipped_steps"] >= 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda loss: loss + torch.inf, "the loss is NaN or infinite"),
        (lambda loss: (loss * 0).sqrt(), "the gradient is NaN or infinite"),
    ],
)
def test_a_run_of_broken_steps_stops_with_an_explanation(tmp_path, spoil, cause):
    class Broken(Regression):
        def forward(self, batch, phase, step):
            loss = super().forward(batch, phase, step)["loss"]
            return {"loss": spoil(loss) if step >= 4 else loss}

    with pytest.raises(etude.EtudeError, match=f"step 7, after skipping 3 steps in a row: {cause}"):
        run(tmp_path, Broken, max_skipped_steps=3, log_every=50)
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_full_precision(tmp_path, precision):
    class Small(Regression):
        """Without a loss scale, these gradients would be zero in fp16."""

        def forward(self, batch, phase, step):
            return {"loss": super().forward(batch, phase, step)["loss"] * 1e-6}

    sgd = {"name": "sgd", "clip": 1e-7, "weight_decay": 0}
    for name in ("fp32", precision):
        run(tmp_path / name, Small(dropout=0), precision=name, optimizer=sgd, lr=1e5)
    full, half = (
        [row["train/grad_norm"] for row in rows(tmp_path / p)] for p in ("fp32", precision)
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.03)
    torch.testing.assert_close(
        weights(tmp_path / precision), weights(tmp_path / "fp32"), atol=2e-3, rtol=0
    )


def test_fp16_lowers_its_scale_until_gradients_fit(tmp_path, caplog):
    class Large(Regression):
        def forward(self, batch, phase, step):
            return {"loss": super().forward(batch, phase, step)["loss"] * 100}

    run(tmp_path, Large, precision="fp16", max_skipped_steps=2)
    last = rows(tmp_path)[-1]
    assert 2 < last["skipped_steps"] < 12
    assert last["train/loss_scale"] == 2 ** (16 - last["skipped_steps"])
    assert "Skipped" not in caplog.text


def test_activation_checkpointing_recomputes_and_changes_no_bit(tmp_path):
    def passes(out, **changes):
        recipe, calls = Regression(), []
        recipe.net[1][0].register_forward_hook(lambda *_: calls.append(1))
        assert "forward" not in vars(run(out, recipe, **changes).net[1])
        return len(calls)

    assert passes(tmp_path / "a", activation_checkpointing=True) == passes(tmp_path / "b") + 24
    assert_same_run(tmp_path / "a", tmp_path / "b")


def test_compiling_keeps_the_names_and_the_result(tmp_path, monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    # Generating machine code takes half a minute and tests only torch.
    monkeypatch.setattr(torch, "compile", lambda function: compile_(function, backend=backend))
    run(tmp_path / "compiled", compile=True)
    run(tmp_path / "eager")
    assert graphs
    assert_same_run(tmp_path / "compiled", tmp_path / "eager")


def test_muon_flattens_the_spectrum_and_learns(tmp_path):
    torch.manual_seed(0)
    matrices = torch.randn(3, 40, 16) * torch.logspace(0, -1, 16)
    values = torch.linalg.svdvals(orthogonalise(matrices))
    assert 0.6 < values.min() < values.max() < 1.3

    only_hidden = {"name": "muon", "lr_multipliers": {"net.1.0.weight": 1, "*": 0}}
    run(tmp_path, Regression(dropout=0), optimizer=only_hidden, steps=60, lr=0.05)
    scores = [row["val/loss"] for row in rows(tmp_path) if "val/loss" in row]
    assert scores[-1] < scores[0] / 3


@pytest.mark.parametrize(("scaling", "factor"), [("linear", 4), ("sqrt", 2)])
def test_the_rate_scales_with_the_batch(tmp_path, scaling, factor):
    run(tmp_path, optimizer={"lr_batch_size": 2, "lr_scaling": scaling}, steps=1, **STEADY)
    assert rows(tmp_path)[0]["train/lr"] == pytest.approx(0.01 * factor)


def test_steps_that_do_not_log_read_nothing_from_the_device(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.engine.devices.runs_ahead", lambda device: True)
    """On a GPU, each of these calls would make the host wait."""
    recipe, steps = WithBatchNorm(), []
    recipe.register_forward_pre_hook(lambda _, args: steps.append(args[2]))

    class Reads(torch.overrides.TorchFunctionMode):
        at = set()  # noqa: RUF012

        def __torch_function__(self, function, types, args=(), kwargs=None):
            names = {
                "item",
                "tolist",
                "numpy",
                "cpu",
                "nonzero",
                "__bool__",
                "__float__",
                "__int__",
            }
            if function.__name__ in names and steps:
                self.at.add(steps[-1] + 1)
            return function(*args, **kwargs or {})

    changes = {
        "log_every": 6,
        "eval_every": 0,
        "save_every": 0,
        "precision": "fp16",
        "ema.decay": 0.9,
    }
    with Reads():
        etude.train(recipe, Points(), config(tmp_path, **changes))
    assert Reads.at == {6, 12}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda loss: loss, "must return a dictionary"),
        (lambda loss: {"error": loss}, "must return a value named loss"),
        (lambda loss: {"loss": loss.mean()}, r"one loss per example, shape \(4,\), not \(\)"),
        (lambda loss: {"loss": loss[:, None]}, r"not \(4, 1\)"),
    ],
)
def test_a_wrong_forward_is_explained_and_can_be_mended_in_place(tmp_path, values, message):
    class Wrong(Regression):
        def forward(self, batch, phase, step):
            return values(super().forward(batch, phase, step)["loss"])

    with pytest.raises(etude.EtudeError, match=message):
        run(tmp_path, Wrong)
    run(tmp_path, steps=2)


def test_a_multiplier_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(etude.EtudeError, match="no trained parameter matches 'backbone'"):
        run(tmp_path, optimizer={"lr_multipliers": {"backbone": 0.1}})


@pytest.mark.parametrize("sharding", ["ddp", "zero3"])
def test_a_nan_in_a_later_phase_undoes_the_earlier_ones(tmp_path, sharding):
    class Spoiled(Gan):
        def forward(self, batch, phase, step):
            loss = super().forward(batch, phase, step)["loss"]
            return {"loss": loss * torch.nan if (phase, step) == ("critic", 3) else loss}

    states = []
    for step in (3, 4):
        run(tmp_path, Spoiled, stop_after=step, sharding=sharding)
        states.append(load_file(tmp_path / f"checkpoints/step-{step:08d}/state.safetensors"))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert rows(tmp_path)[-1]["skipped_steps"] == 1


@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "muon"])
@pytest.mark.parametrize("recipe", [WithBatchNorm, Gan])
def test_the_route_of_a_gpu_gives_the_same_bits(tmp_path, monkeypatch, recipe, optimizer):
    """There, clipping and skipping are arithmetic. On a CPU they are decisions."""
    settings = {"data": Points(poisoned=[7]), "optimizer": {"name": optimizer, "clip": 2}}
    run(tmp_path / "deciding", recipe, **settings)
    monkeypatch.setattr("etude.engine.devices.runs_ahead", lambda device: True)
    run(tmp_path / "computing", recipe, **settings)
    assert_same_run(tmp_path / "deciding", tmp_path / "computing")
    assert 0 < rows(tmp_path / "computing")[-1]["skipped_steps"] < 6
