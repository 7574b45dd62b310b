"""Results as JSON has them."""

import json
from typing import Any


def jsonable(value: Any) -> Any:
    """Tuples become lists, and keys text. JSON has no NaN or infinity, so they become None."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
