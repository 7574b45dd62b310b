"""Writing the tokens of whole data sets."""

from pathlib import Path
from typing import Any, Literal

from etude.data.config import DataConfig
from etude.data.split import open_corpus
from etude.families.tokenizer.model import Tokenizer
from etude.families.tokenizer.token_files import TokenFiles, write_tokens
from etude.storage.home import Paths, expanded
from etude.storage.settings import override
from etude.workflows.loading import load_as


def tokenize(
    model: str | Path | Tokenizer,
    images: Paths,
    *,
    out: str | Path,
    device: str = "auto",
    workers: int = 0,
    bad_samples: Literal["stop", "skip"] = "stop",
    read: Any = None,
    pick: Any = None,
) -> TokenFiles:
    """`etude tokenize`, with its flags as keywords. The same call again resumes."""
    tokenizer, skip_bad = load_as(Tokenizer, model, device), bad_samples == "skip"
    data = override(DataConfig(), {"data": images, "read": read, "pick": pick})
    corpus = open_corpus(data, ["cameras"], skip_bad=skip_bad)
    return write_tokens(tokenizer, corpus, expanded(out), workers=workers, skip_bad=skip_bad)
