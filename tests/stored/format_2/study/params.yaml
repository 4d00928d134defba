version: 2                  # of this file's format
seed: 0
repeats: 2                  # reruns of every method, for the intervals

data:
  source: table             # a built-in set, table or images
  path: data/raw/visits.csv # your file or folder; built-in sets leave it unused
  test_path:                # separate test data, in place of split.test
  target: ill
  task: classification      # classification, regression or count
  target_range:             # bounds of a real target, such as [0, null]
  missing: []               # values of the target that stand for a gap, such as 999999
  group:                    # a column whose values stay within one split
  group_copies: true        # copies of a row stay within one split too
  time:                     # a column to split by: the latest rows test
  weight:                   # a column of row weights
  exposure:                 # a count's mean is proportional to this column
  # number, category, date, text, identifier or ignored
  columns:
    dose: number
    member: category
  encoder:                  # for images or text: a Hugging Face model or a folder
  encoder_revision:         # that model's commit
  hold_out: []              # classes kept from training, to measure their detection
  unfamiliar_path:          # other rows or images, likewise; or {name: path}
  split:
    folds: 2                # each repeat validates on one, and trains on the rest
    calibration: 0.0        # untouched rows for the guarantees
    test: 0.2               # only reports
  encoding:                 # such as cp1252; null detects it
  decimal:                  # point or comma: how to read 1.234
  date_order:               # dmy, mdy or ymd: how to read 01/02/24
  header: true              # false names the columns 'column 1' and so on
  sheet:                    # of a workbook; null takes the first that has the target

network:                    # every method is built from this one
  kind: mlp
  hidden:                   # width of each hidden layer
  - 8
  - 8
  periodic: 0               # learned sine features of each numeric input
  periodic_scale: auto      # multiplies the frequencies that those start with
  activation: relu          # relu or silu
  batch_norm: false
  dropout: auto             # during training only
  output: auto              # the kind of distribution that it predicts

training:
  epochs: auto
  batch_size: 32
  optimizer: adamw          # adamw or muon
  lr: auto                  # the rate, at its peak
  schedule: one_cycle       # one_cycle or constant
  weight_decay: auto
  input_noise: auto         # the sd of noise that training adds to numeric inputs
  clip: 1.0                 # limit on each member's gradient norm
  average: 0.05             # weights are averaged over this share of the epochs
  keep: calibrated          # each member's epoch: best, best once calibrated, or last
  flip: false               # images only: mirror them left to right
  shift: 0                  # images only: move them by up to so many pixels

tune:                       # for settings that are auto, or {tune: [1, 2]}
  candidates: 2             # the most that one search tries
  epochs: 10                # the most that `epochs: auto` may take
  folds: 2                  # how many folds judge a candidate, at most

# each key names a row of the report; write {} for none
methods:
  sub_ensemble:
    heads: 2
  swag:
    samples: 3
    epochs: 3
  linear: {}
blend:
  enabled: true             # adds a row that mixes the best methods

evaluation:
  quantiles: []             # levels, for columns such as q_0.99
  exceeds: []               # values, for columns such as p_above_10
  coverage: 0.9             # of intervals and prediction sets
  coverage_by: class        # class or a column: a guarantee within each
  report_by: []             # columns to break the results down by
  costs: {}                 # {true class: {decision: cost}}, or {under: cost, over: cost}
  min_recall: {}            # {class: the share of its rows to find}
  metrics: {}               # {name: {function: mine.py:score, better: higher}}
  max_error:                # allowed among accepted rows; sets the reject threshold
  max_latency_ms:           # for one row; limits the recommendation
  tolerance: 0.01           # the cheapest within this share of the best loss ships

export:
  method: auto              # auto takes the recommended one
  refit: true               # train it again, with the test rows too
  student: false            # ship one small network that learns its answers
  onnx: false               # also write export/model.onnx

tracking:
  rows: false               # true also uploads predictions and galleries to MLflow

compute:                    # changing it retrains nothing
  device: auto              # auto, cpu or cuda
  memory_gb: auto           # the budget; auto is 80% of what this process may use
  checkpoint_seconds: 20.0  # what an interruption may lose
  address:                  # host:port of a Ray cluster to train on
