# A small click model for run.sh, which names each day's data, its run directory and its start.
model:
  loss: binary_cross_entropy
  layers:
    - {name: users, type: embedding, input: user, dim: 4}
    - {name: items, type: embedding, input: item, dim: 4, expire_after_steps: 100000}
    - {name: seen, type: embedding_bag, input: history, table: items}
    - {type: concat, inputs: [numeric, users, items, seen]}
    - {name: hidden, type: dense, units: 16, activation: relu}
    - {name: out, type: dense, units: 1}
data:
  label: clicked
  numeric: [price]
  categorical: [user, item, history]
  lists: {history: 4}
  long_lists: keep_last
  on_error: skip
optimizer: {name: adagrad, learning_rate: 0.05, initial_accumulator_value: 1e-3}
train: {batch_size: 64, epochs: 1}
