"""Learned waves of each numeric input, with which a small network can follow fine detail."""

import math

import torch
from torch import Tensor, nn

from uqstudy.core.networks.layer import Noise, StackableLayer

SLOWEST, FASTEST = 0.5, 100.0  # in radians for each standard deviation
FIRST_GAIN = 0.1


class Periodic(StackableLayer):
    """Puts `waves` sines of each of the first `columns` inputs in front of the row.

    After Gorishniy et al. 2022. Here the frequencies span every scale, and the waves start faint,
    the fast ones most, so that a smooth target is fitted by the plain inputs first.
    """

    loudness: Tensor

    def __init__(self, columns: int, waves: int) -> None:
        super().__init__()
        places = (torch.arange(waves) + torch.rand(columns, waves)).flatten() / waves
        frequencies = SLOWEST * (FASTEST / SLOWEST) ** places
        self.columns = columns
        self.frequencies = nn.Parameter(frequencies)
        self.phases = nn.Parameter(2 * math.pi * torch.rand(columns * waves))
        self.gains = nn.Parameter(torch.full_like(frequencies, FIRST_GAIN))
        self.register_buffer("loudness", frequencies.clamp(min=1).rsqrt())

    def rows_last(self, x: Tensor, noise: Noise) -> Tensor:
        x, shape = x.contiguous(), (*x.shape[:-2], self.columns, -1, 1)
        numbers = x[..., : self.columns, None, :]
        angles = torch.addcmul(self.phases.view(shape), self.frequencies.view(shape), numbers)
        waves = angles.sin().flatten(-3, -2) * (self.gains * self.loudness).unsqueeze(-1)
        return torch.cat([waves, x], -2)
