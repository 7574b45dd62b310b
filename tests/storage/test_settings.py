from dataclasses import dataclass

import pytest

from etude.errors import ConfigError
from etude.storage.settings import Positive, Settings, from_plain


@dataclass(frozen=True, kw_only=True)
class Ball(Settings):
    center: float


@dataclass(frozen=True, kw_only=True)
class Room(Settings):
    balls: tuple[Ball, ...] = ()
    named: dict[str, Ball] | None = None


@pytest.mark.parametrize(
    ("values", "place"),
    [({"balls": [{"centre": 1}]}, "balls.0"), ({"named": {"red": {"centre": 1}}}, "named.red")],
)
def test_a_mistyped_key_is_named_with_the_one_that_was_meant(values, place):
    with pytest.raises(ConfigError) as refusal:
        from_plain(Room, values)
    assert str(refusal.value).splitlines() == [
        f"{place}.center is missing.",
        f"There is no setting {place}.centre. Did you mean center?",
    ]


def test_a_bound_lets_none_pass_and_outlasts_a_new_default():
    @dataclass(frozen=True, kw_only=True)
    class Base(Settings):
        top_k: Positive[int] | None = None

    @dataclass(frozen=True, kw_only=True)
    class Derived(Base):
        top_k: int | None = 5

    assert Derived(top_k=None).top_k is None
    with pytest.raises(ConfigError, match="top-k must be above 0, not 0"):
        from_plain(Derived, {"top_k": 0})
