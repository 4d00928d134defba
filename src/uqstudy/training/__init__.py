"""The training loop that every method shares, and what runs it.

A method builds networks through a `FitContext`. Each phase of training is a `TrainingTask`, which
an executor splits into groups of members. Each group runs one `TrainingLoop` on an `Objective`.
"""
