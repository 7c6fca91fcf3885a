# DeepFM (Guo et al., 2017) on clicks in the shape of Criteo's logs, with tables on the servers.
# `python3 examples/make_clicks.py data/clicks` makes some up.
model:
  loss: binary_cross_entropy
  layers:
    - name: factors
      type: embedding
      inputs: &ids [c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13,
                    c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26]
      dim: 16
      init_stddev: 0.01
    - {name: pairs, type: fm}
    - {type: concat, inputs: [numeric, factors]}
    - {name: fc1, type: dense, units: 128, activation: relu}
    - {name: fc2, type: dense, units: 64, activation: relu}
    - {name: deep, type: dense, units: 1}
    - {name: wide, type: embedding_bag, inputs: *ids, combiner: sum, dim: 1, init_stddev: 0}
    - {name: linear, type: dense, input: numeric, units: 1}
    - {type: add, inputs: [deep, pairs, wide, linear]}
data:
  format: tsv
  train: ../data/clicks/train.tsv
  eval: ../data/clicks/eval.tsv
  columns: [clicked, i1, i2, i3, i4, i5, i6, i7, i8, i9, i10, i11, i12, i13,
            c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13,
            c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26]
  numeric: &counts [i1, i2, i3, i4, i5, i6, i7, i8, i9, i10, i11, i12, i13]
  log: *counts
  categorical: *ids
  label: clicked
  class_names: [0, 1]
optimizer:
  name: adagrad
  learning_rate: 0.02
  initial_accumulator_value: 1e-3
  variables:
    "wide.*": {name: ftrl, learning_rate: 0.1, initial_accumulator_value: 1e-4}
    "linear.*": {name: adagrad, learning_rate: 0.1, initial_accumulator_value: 1e-2}
train:
  batch_size: 128
  epochs: 1
