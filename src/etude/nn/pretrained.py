"""Loading a model through transformers, from the hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from etude.errors import ConfigError, EtudeError, RemoteError
from etude.storage.home import expanded


@contextmanager
def fetching(transformers: Any, name: str, role: str) -> Iterator[str]:
    """What to give `from_pretrained`. Its table of weights that we leave out is not shown."""
    folder, messages = expanded(name), transformers.logging
    verbosity, had_bars = messages.get_verbosity(), messages.is_progress_bar_enabled()
    messages.set_verbosity_error()
    messages.disable_progress_bar()
    try:
        yield str(folder) if folder.exists() else name.removeprefix("hf://")
    except EtudeError:
        raise
    except Exception as error:  # Those of transformers, the hub, its client and safetensors.
        cause = str(error).strip().partition("\n")[0]
        raise (ConfigError if folder.exists() else RemoteError)(
            f"Cannot load the {role} {name}: {cause}\nCheck the name and the connection, or name "
            "a folder that holds its config.json and model.safetensors."
        ) from None
    finally:
        messages.set_verbosity(verbosity)
        if had_bars:
            messages.enable_progress_bar()
