import pytest
import torch

pytest.register_assert_rewrite("comparing")


@pytest.fixture(autouse=True)
def seeded() -> None:
    torch.manual_seed(0)
