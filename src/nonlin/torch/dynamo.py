"""Keeps Dynamo out of nonlin. This is apart from `recording` because importing Dynamo takes seconds."""

import torch

from nonlin.torch import recording

call = torch.compiler.allow_in_graph(recording.call)
