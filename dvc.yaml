# `check` always runs. It validates params.yaml, and writes to build/plan the settings and the
# version of the code that each stage depends on, so that a change reruns only what it affects.
vars:
  - methods: {}

stages:
  check:
    cmd: python pipeline/check.py
    always_changed: true
    params:
      - params.yaml:
    outs:
      - build/plan

  prepare:
    cmd: python pipeline/prepare.py
    deps:
      - build/plan/prepare.json
      - data/raw
    outs:
      - build/data

  tune:
    cmd: python pipeline/tune.py
    deps:
      - build/plan/tune.json
      - build/data
    outs:
      - build/tuned.json

  train_base:
    cmd: python pipeline/train.py base
    deps:
      - build/plan/train/base.json
      - build/tuned.json
      - build/data
    outs:
      - models/base
      - build/base_trained.txt

  train:
    foreach: ${methods}
    do:
      cmd: python pipeline/train.py ${key}
      deps:
        - build/plan/train/${key}.json
        - build/data
        - build/base_trained.txt
      outs:
        - models/${key}

  evaluate:
    cmd: python pipeline/evaluate.py
    deps:
      - build/plan/evaluate.json
      - build/data
      - models
    outs:
      - build/findings.json
      - build/shipment.json
      - reports/decision.json
      - reports/predictions.parquet
      - reports/suspect_labels.csv
      - reports/importance.csv: {cache: false}
      - reports/metrics.json: {cache: false}
    metrics:
      - reports/validation_loss.json: {cache: false}
    plots:
      - reports/results.csv: {cache: false, template: scatter, x: nll, y: method}

  plot:
    cmd: python pipeline/plot.py
    deps:
      - build/plan/plot.json
      - build/findings.json
    outs:
      - reports/report.html
      - reports/report.md: {cache: false}
      - reports/table.csv: {cache: false}
      - reports/table.tex: {cache: false}
      - reports/verdicts.csv: {cache: false}
      - reports/tuning.csv: {cache: false}
    plots:
      - reports/figures: {cache: false}

  export:
    cmd: python pipeline/export.py
    deps:
      - build/plan/export.json
      - build/shipment.json
      - build/data
    outs:
      - export

  track:
    cmd: python pipeline/track.py
    always_changed: true
    deps:
      - reports/report.html
      - export
