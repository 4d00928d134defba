"""Learned waves of each numeric input, with which a small network can follow fine detail."""

import math

import torch
from torch import Tensor, nn

from uqstudy.core.networks.layer import Pullback, TracedLayer

SLOWEST, FASTEST = 0.5, 100.0  # in radians for each standard deviation
FIRST_GAIN = 0.1


class Periodic(TracedLayer):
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

    def trace(self, x: Tensor) -> tuple[Tensor, Pullback]:
        x, shape = x.contiguous(), (*x.shape[:-2], self.columns, -1, 1)
        numbers, frequencies = x[..., : self.columns, None, :], self.frequencies.view(shape)
        angles = (frequencies * numbers).add_(self.phases.view(shape))
        sines, heights = angles.sin().flatten(-3, -2), self.gains * self.loudness

        def pullback(g: Tensor, further: bool) -> list[Tensor]:
            of_waves, of_row = g.split([sines.shape[-2], x.shape[-2]], -2)
            turns = angles.cos_().mul_(of_waves.view(angles.shape))  # still without the heights
            if further:
                paces = heights.view(shape) * frequencies
                of_row[..., : self.columns, :] += (turns * paces).sum(-2)
            of_phases = turns.sum(-1).flatten(-2).mul_(heights)
            of_frequencies = turns.mul_(numbers).sum(-1).flatten(-2).mul_(heights)
            of_gains = sines.mul_(of_waves).sum(-1).mul_(self.loudness)
            return [of_row, of_frequencies, of_phases, of_gains]

        return torch.cat([sines * heights.unsqueeze(-1), x], -2), pullback
