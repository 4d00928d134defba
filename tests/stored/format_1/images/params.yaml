version: 1                  # of this file's format
seed: 0
repeats: 1                  # reruns of every method, for the intervals

data:
  source: images            # a built-in set, table or images
  path: data/raw/stripes    # your file or folder; built-in sets leave it unused
  test_path: null           # separate test data, in place of split.test
  task: auto                # classification or regression
  image_size: 12            # every image is squeezed to this square
  channels: 1               # 1 for grey, 3 for colour
  hold_out: []              # classes kept from training, to measure their detection
  unfamiliar_path: null     # a folder of other images, likewise
  split:
    validation: 0.1         # chooses epochs and the method
    calibration: 0.1        # sets the guarantees; 0 turns them off
    test: 0.2               # only reports

network:                    # every method is built from this one
  kind: cnn
  blocks:                          # channels of each, then pool or stride to halve the image
  - 2 pool
  - 3 stride
  output: auto              # the kind of distribution that it predicts

training:
  epochs: 5
  batch_size: 32
  lr: 0.006                 # AdamW's rate, at its peak
  schedule: one_cycle       # one_cycle or constant
  weight_decay: 0.1
  clip: null                # limit on each member's gradient norm
  keep: best                # each member's best epoch on validation rows, or its last
  flip: false               # images only: mirror them left to right
  shift: 0                  # images only: move them by up to so many pixels

methods:                    # each key names a row of the report
  swag:
    kind: swag
    samples: 2
    epochs: 2
evaluation:
  coverage: 0.9             # of intervals and prediction sets
  max_error: null           # allowed among accepted rows; sets the reject threshold
  max_latency_ms: null      # for one row; limits the recommendation

export:
  method: swag              # auto takes the recommended one

compute:
  device: auto              # auto, cpu or cuda; changing it retrains nothing
