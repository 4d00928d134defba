version: 1                  # of this file's format
seed: 3                     # our own comment
repeats: 2                  # reruns of every method, for the intervals

data:
  source: table             # a built-in set, table or images
  path: data/raw/customers.csv # your file or folder; built-in sets leave it unused
  test_path: null           # separate test data, in place of split.test
  target: churned
  task: classification      # classification or regression
  target_range: null        # bounds of a real target, such as [0, null]
  group: null               # a column whose values stay within one split
  time: null                # a column to split by: the latest rows test
  # number, category, date, text, identifier or ignored
  columns:
    customer_id: identifier
    income: number
    größe: number
    city: category
    joined: date
  encoder: null             # for images or text: a Hugging Face model or a folder
  encoder_revision: null    # that model's commit
  hold_out: []              # classes kept from training, to measure their detection
  unfamiliar_path: null     # other rows or images, likewise
  split:
    folds: 2                # each repeat validates on one, and trains on the rest
    calibration: 0.0        # untouched rows for the guarantees
    test: 0.2               # only reports
  encoding: null            # such as cp1252; null detects it
  decimal: null             # point or comma, if 1.234 is ambiguous
  date_order: null          # dmy or mdy, if 01/02/2024 is
  header: true              # false names the columns 'column 1' and so on
  sheet: null               # of a workbook; null takes the first that has the target

network:                    # every method is built from this one
  kind: mlp
  hidden:                   # width of each hidden layer
  - 6
  - 6
  periodic: 0               # learned sine features of each numeric input
  activation: relu          # relu or silu
  batch_norm: false
  dropout: 0.2              # during training only
  output: auto              # the kind of distribution that it predicts

training:
  epochs: 10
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

# each key names a row of the report; write {} for none
methods:
  swag:
    kind: swag
    samples: 3              # networks drawn for prediction
    epochs: 3               # of SGD, with a snapshot after each
    rank: 20                # snapshots in the low-rank part
    lr: auto                # auto takes the highest rate that keeps the fit
    weight_decay: 0.02      # keeps SGD moving after a perfect fit
    combine: equal          # member weights: equal, or softmax to learn them
  boosted_trees:
    kind: boosted_trees
    rounds: 6               # at most
    lr: 0.3
    leaves: 4               # of each tree, at most
    extra_trees: auto       # split at random thresholds; auto tries both ways

blend:
  enabled: true             # adds a row that mixes the best methods

evaluation:
  coverage: 0.9             # of intervals and prediction sets
  coverage_by: null         # class or a column: a guarantee within each
  report_by: []             # columns to break the results down by
  costs: {}                 # {true class: {decision: cost}}
  min_recall: {}            # {class: the share of its rows to find}
  max_error: null           # allowed among accepted rows; sets the reject threshold
  max_latency_ms: null      # for one row; limits the recommendation
  tolerance: 0.01           # the cheapest within this share of the best loss ships

export:
  method: auto              # auto takes the recommended one
  refit: true               # train it again, with the test rows too

compute:                    # changing it retrains nothing
  device: auto              # auto, cpu or cuda
  memory_gb: auto           # the budget; auto is 80% of what this process may use
  checkpoint_seconds: 20.0  # what an interruption may lose
  address: null             # host:port of a Ray cluster to train on
