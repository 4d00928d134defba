"""The stages of `dvc.yaml`. Each loads its inputs, calls one function and saves the result."""
