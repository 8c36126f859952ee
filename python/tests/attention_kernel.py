"""A mark for tests that count on the CPU's fused attention kernel."""

import warnings

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


def takes_grouped_heads():
    query, key = torch.zeros(1, 2, 4, 4), torch.zeros(1, 1, 4, 4)
    with warnings.catch_warnings(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        warnings.simplefilter("ignore")
        try:
            torch.nn.functional.scaled_dot_product_attention(query, key, key, enable_gqa=True)
        except RuntimeError:
            return False
    return True


needs_grouped_heads = pytest.mark.skipif(
    not takes_grouped_heads(), reason="with grouped heads, this PyTorch's attention on a CPU holds all the scores"
)
