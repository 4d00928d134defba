version: 1                  # of this file's format
seed: 0
repeats: 2                  # reruns of every method, for the intervals

data:
  source: table             # a built-in set, table or images
  path: data/raw/customers.csv # your file or folder; built-in sets leave it unused
  test_path: null           # separate test data, in place of split.test
  target: spend
  task: regression          # classification or regression
  group: null               # a column whose values stay within one split
  time: null                # a column to split by: the latest rows test
  columns:                  # number, category, date, identifier or ignored
    customer_id: identifier
    income: number
    größe: number
    city: category
    joined: date
    churned: category
  split:
    validation: 0.1         # chooses epochs and the method
    calibration: 0.1        # sets the guarantees; 0 turns them off
    test: 0.2               # only reports
  encoding: null            # such as cp1252; null detects it
  decimal: null             # point or comma, if 1.234 is ambiguous
  date_order: null          # dmy or mdy, if 01/02/2024 is

network:                    # every method is built from this one
  kind: mlp
  hidden:                   # width of each hidden layer
  - 8
  - 8
  periodic: 4               # learned waves of each numeric input
  activation: silu          # relu or silu
  batch_norm: false
  dropout: 0.0              # during training only
  output:                   # the kind of distribution that it predicts
    kind: mixture
    components: 5

training:
  epochs: 6
  batch_size: 32
  optimizer: adamw          # adamw or muon
  lr: 0.01                  # the rate, at its peak
  schedule: one_cycle       # one_cycle or constant
  weight_decay: 0.05
  clip: 1.0                 # limit on each member's gradient norm
  average: 0.05             # weights are averaged over this share of the epochs
  keep: best                # each member's best epoch on validation rows, or its last
  flip: false               # images only: mirror them left to right
  shift: 0                  # images only: move them by up to so many pixels

methods:                    # each key names a row of the report
  swag:
    samples: 2
    epochs: 2
  sub_ensemble:
    heads: 2
evaluation:
  coverage: 0.9             # of intervals and prediction sets
  max_error: null           # allowed among accepted rows; sets the reject threshold
  max_latency_ms: null      # for one row; limits the recommendation

export:
  method: swag              # auto takes the recommended one

compute:                    # changing it retrains nothing
  device: auto              # auto, cpu or cuda
  memory_gb: auto           # the budget; auto is 80% of this machine's
  checkpoint_seconds: 20.0  # what an interruption may lose
  address: null             # host:port of a Ray cluster to train on
