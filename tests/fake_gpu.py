"""A training pass on a CUDA device whose tensors have only shapes. It needs no driver.

Mixing in a tensor of the CPU is an error there, and so is reading a value. Autograd needs a real device, so there is
no backward pass.
"""

from unittest import mock

import pytest
import torch
from fairseq.utils import apply_to_sample
from torch._subclasses import FakeTensorMode


class _Pass(torch.nn.Module):
    """`functional_call` exchanges a module's weights only while that module is called."""

    def __init__(self, model, loss):
        super().__init__()
        self.model, self.forward = model.train(), loss


def _moved(tensor):
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cuda", requires_grad=tensor.requires_grad)


def check_pass(model, loss, batch):
    """`loss` is a function of the batch. The model may keep fake tensors afterwards."""
    if torch.__version__ < (2, 14):
        pytest.skip("an older torch may ask for the driver even here, and 2.6 then aborts")
    whole = _Pass(model, loss)
    with (
        mock.patch("torch.onnx.operators.shape_as_tensor", torch.Tensor.size),  # fairseq's fixed positions read it
        torch.backends.cudnn.flags(enabled=False),
        torch.autocast("cuda", torch.bfloat16, enabled=False),
        FakeTensorMode(allow_non_fake_inputs=True),
    ):
        torch.set_autocast_enabled("cuda", True)  # without a driver, the context only sets the type and restores this
        state = apply_to_sample(_moved, dict([*whole.named_parameters(), *whole.named_buffers()]))
        found = torch.func.functional_call(whole, state, (apply_to_sample(_moved, batch),))
    assert found.is_cuda and found.requires_grad and found.dtype == torch.float32 and found.shape == ()


def check_task(task, model, criterion):
    """With the shortest training batch of each objective. Returns their names."""
    task.load_dataset("train")
    batches = task.get_batch_iterator(task.dataset("train"), max_sentences=16).next_epoch_itr(shuffle=False)
    shortest_last = sorted(batches, key=lambda batch: -batch["target"].size(1))
    chosen = {batch.get("objective", "translation"): batch for batch in shortest_last}
    for batch in chosen.values():
        check_pass(model, lambda batch: task.scoring(model, criterion)(model, batch)[0], batch)
    return set(chosen)
