version: 1                  # of this file's format
seed: 0
repeats: 5                  # reruns of every method, for the intervals

data:
  source: digits            # a built-in set, table or images
  path: data/raw            # your file or folder; built-in sets leave it unused
  task: auto                # classification or regression
  split:
    validation: 0.1         # chooses epochs and the method
    calibration: 0.1        # sets the guarantees; 0 turns them off
    test: 0.2               # only reports

network:                    # every method is built from this one
  kind: mlp
  hidden: [128, 128]        # width of each hidden layer
  periodic: 0               # learned waves of each numeric input
  activation: relu          # relu or silu
  batch_norm: false
  dropout: 0.0              # during training only
  output: auto              # the kind of distribution that it predicts

training:
  epochs: 30
  batch_size: 64
  optimizer: adamw          # adamw or muon
  lr: 0.003                 # the rate, at its peak
  schedule: one_cycle       # one_cycle or constant
  weight_decay: 0.01
  clip: null                # limit on each member's gradient norm
  average: 0.0              # weights are averaged over this share of the epochs
  keep: best                # each member's best epoch on validation rows, or its last
  flip: false               # images only: mirror them left to right
  shift: 0                  # images only: move them by up to so many pixels

methods:                    # each key names a row of the report
  full_ensemble:
    kind: full_ensemble
    members: 5
    combine: equal          # member weights: equal, or softmax to learn them
  sub_ensemble:
    kind: sub_ensemble
    heads: 5
    head_layers: 2          # layers with weights in each head
    head_share: 1.0         # of the epochs, for the later heads
    cache_mb: 4000          # for the trunk's features; past it, none is kept
    combine: equal          # member weights: equal, or softmax to learn them
  batch_ensemble:
    kind: batch_ensemble
    members: 5
    combine: equal          # member weights: equal, or softmax to learn them
  swag:
    kind: swag
    samples: 30             # networks drawn for prediction
    epochs: 20              # of SGD, with a snapshot after each
    rank: 20                # snapshots in the low-rank part
    lr: auto                # auto takes the highest rate that keeps the fit
    weight_decay: 0.02      # keeps SGD moving after a perfect fit
    combine: equal          # member weights: equal, or softmax to learn them
  mc_dropout:
    kind: mc_dropout
    samples: 30             # masks drawn for prediction
    rate: 0.1               # share of units dropped
    combine: equal          # member weights: equal, or softmax to learn them
  bnn:
    kind: bnn
    samples: 30             # networks drawn for prediction
    prior_sd: 1.0           # of each weight's zero-mean Gaussian prior
    beta: 0.01              # weight of the KL term; 1 is the exact ELBO
    combine: equal          # member weights: equal, or softmax to learn them

evaluation:
  coverage: 0.9             # of intervals and prediction sets
  max_error: null           # allowed among accepted rows; sets the reject threshold
  max_latency_ms: null      # for one row; limits the recommendation

export:
  method: auto              # auto takes the recommended one

compute:                    # changing it retrains nothing
  device: auto              # auto, cpu or cuda
  memory_gb: auto           # the budget; auto is 80% of this machine's
  checkpoint_seconds: 20.0  # what an interruption may lose
  address: null             # host:port of a Ray cluster to train on
