"""Each PyTorch module that was stored in format 1 opens whole."""

import copy
from pathlib import Path

import pytest
import torch

from tests.compatibility.store_modules import answer, built

STORED = torch.load(Path(__file__).with_name("format1") / "every_module.pt", weights_only=False)
BUILT = built()


@pytest.mark.parametrize("title", STORED)
def test_a_pickle_and_a_checkpoint(title):
    (pickled, checkpoint, text, expected), (new, arguments) = STORED[title], BUILT[title]
    assert type(pickled) is type(new) and repr(pickled) == repr(new) == text
    assert vars(pickled).keys() >= vars(new).keys()
    assert pickled._buffers.keys() == new._buffers.keys()
    for module in new, pickled:
        module.load_state_dict(checkpoint)
    for module in new, copy.deepcopy(pickled).float():
        torch.testing.assert_close(answer(module, arguments), torch.tensor(expected))
