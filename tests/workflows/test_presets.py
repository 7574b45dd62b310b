import re
import subprocess
import sys

import pytest

from etude.cli.parsing import parse_given
from etude.errors import ConfigError, EtudeError
from etude.families.policy.config import PolicyConfig
from etude.families.table import PRESETS
from etude.storage.config_files import write_yaml
from etude.storage.settings import Settings, override, to_plain
from etude.workflows.presets import parent_config, resolve


def from_text(tmp_path, text):
    (tmp_path / "run.yaml").write_text(text)
    return resolve(str(tmp_path / "run.yaml"))


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_survives_a_trip_through_yaml(tmp_path, name):
    write_yaml(tmp_path / "config.yaml", to_plain(resolve(name)))
    assert resolve(str(tmp_path / "config.yaml")) == resolve(name)


def test_a_file_changes_only_what_it_names(tmp_path):
    config = from_text(
        tmp_path,
        """
        preset: world-latent
        data: one/folder
        epochs: 2
        batch-size: 1e2
        optimizer.clip: 5e-1
        tracking: {wandb: off}
        pick: {episodes: [010, 7]}
        parent:
          preset: tokenizer-tiny
          lr: 1e-4
        """,
    )
    preset = resolve("world-latent")
    assert (config.data, config.epochs, config.steps, config.batch_size) == (
        ("one/folder",),
        2,
        None,
        100,
    )
    assert config.optimizer == override(preset.optimizer, {"clip": 0.5})
    assert config.pick.episodes == ("010", "7")
    assert (config.parent.network, config.parent.lr) == (resolve("tokenizer-tiny").network, 1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 3", "must name the preset"),
        ("preset: world-smal", "Did you mean world-small?"),
        (
            "preset: world-tiny\noptimizer: {clipp: 1}",
            "no setting optimizer.clipp. Did you mean clip?",
        ),
        ("preset: world-tiny\nsteps: many", "steps: Input should be a valid integer"),
        ("preset: world-tiny\nsteps: true", "steps: Input should be a"),
        ("preset: world-tiny\nlr: -1", "lr must be 0 or more"),
        ("preset: world-tiny\nformat_version: 99", "Upgrade etude"),
    ],
)
def test_mistakes_in_a_file_name_the_file_and_the_key(tmp_path, text, message):
    with pytest.raises(EtudeError, match=f"run.yaml.*{re.escape(message)}"):
        from_text(tmp_path, text)


def test_a_parent_shares_the_data_and_the_machine_but_not_the_budget():
    shared = {"data": ["d"], "val_fraction": 0.3, "seed": 4, "workers": 3, "precision": "bf16"}
    own = {"out": "run", "steps": 1, "lr": 9, "stop_after": 1, "parent.batch_size": 6}
    child = override(resolve("world-tiny"), shared | own | {"checkpoints.mirror": "s3://b/run/"})
    expected = {
        "out": "run/tokenizer",
        "batch_size": 6,
        "checkpoints.mirror": "s3://b/run/tokenizer",
    }
    assert to_plain(parent_config(child)) == to_plain(
        override(resolve("tokenizer-tiny"), shared | expected)
    )


def test_a_parts_name_chooses_its_architecture():
    _, given = parse_given(Settings, [PolicyConfig], ["--senses.encoder", "resnet"], "etude train")
    assert resolve("policy-small", given).senses.encoder.architecture == "resnet"


def test_both_budgets_at_once_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="not both"):
        from_text(tmp_path, "preset: world-tiny\nsteps: 3\nepochs: 1")


def test_help_and_typos_do_not_import_torch():
    program = """if True:
        import contextlib, sys
        from etude.cli.main import COMMANDS, main
        for argv in [*([name, "--help"] for name in COMMANDS), ["train", "world-tiny", "--stpes"]]:
            with contextlib.suppress(SystemExit):
                main(argv)
        sys.exit("torch" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Peak learning rate." in done.stdout


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("batch-size: 4\nbatch_size: 6", "batch_size is set twice"),
        ("optimizer.weight_decay: 0.2\noptimizer:\n  weight_decay: 0.3", "decay is set twice"),
        ("pick: {exclude: [1.10]}", "pick.exclude must be text"),
    ],
)
def test_a_file_that_could_mean_two_things_is_refused(tmp_path, lines, message):
    (tmp_path / "a.yaml").write_text(f"preset: world-tiny\n{lines}\n")
    with pytest.raises(ConfigError, match=message):
        resolve(tmp_path / "a.yaml")


def test_digits_stay_as_typed_where_text_is_wanted(tmp_path):
    lines = "preset: skills-tiny\nout: 2024_01_05\nsteps: 1_000\npick: {exclude: [1_0, 7]}"
    (tmp_path / "a.yaml").write_text(lines)
    config = resolve(tmp_path / "a.yaml")
    assert (str(config.out), config.steps) == ("2024_01_05", 1000)
    assert config.pick.exclude == ("1_0", "7")
