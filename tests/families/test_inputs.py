import numpy as np
import pytest
import torch

from etude.errors import DataError
from etude.families.inputs import as_floats


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_any_tensor_gives_its_numbers(dtype):
    tensor = torch.tensor([[0.5, -2.0]], dtype=dtype, requires_grad=True)
    for values in (tensor, [tensor[0]], [[tensor[0, 0], -2]]):
        np.testing.assert_array_equal(as_floats(values, "x"), np.float32([[0.5, -2]]), strict=True)


@pytest.mark.parametrize("values", [[1e300], [np.nan], np.inf, ["a"], [None], [[1], [1, 2]]])
def test_what_is_no_array_of_float32_is_refused_by_name(values):
    with pytest.raises(DataError, match=r"^actions must be"):
        as_floats(values, "actions")
