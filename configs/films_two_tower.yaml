# Two towers, for whether a user likes a film, with tables on the servers. Give it CSV files with
# these columns, by --set data.train=PATH --set data.eval=PATH:
#
#   user,film,history,stars,liked
#   17,1074638,120737|133093,9|6,1
#
# `history` has the user's latest films, and `stars` a weight for each.
model:
  loss: binary_cross_entropy
  layers:
    - {name: films, type: embedding, input: film, dim: 16}
    - {name: film_tower, type: dense, units: 16}
    - {name: users, type: embedding, input: user, dim: 16}
    - {name: taste, type: embedding_bag, input: history, table: films}
    - {type: concat, inputs: [users, taste]}
    - {name: user_tower, type: dense, units: 16}
    - {name: match, type: dot, inputs: [user_tower, film_tower]}
    - {name: biases, type: embedding_bag, inputs: [user, film], combiner: sum, dim: 1,
       init_stddev: 0}
    - {type: add, inputs: [match, biases]}
data:
  format: csv
  train: ../data/films/train.csv
  eval: ../data/films/eval.csv
  categorical: [user, film, history]
  lists: {history: 5}
  id_weights: {history: stars}
  label: liked
  group: user
optimizer:
  name: adagrad
  learning_rate: 0.05
  variables:
    "biases.*": {name: adagrad, learning_rate: 0.3, initial_accumulator_value: 1e-3}
train:
  batch_size: 16
  epochs: 1
