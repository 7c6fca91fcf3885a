# A wide and deep model of who earns over $50,000, on Census Income (Becker and Kohavi, UCI Machine
# Learning Repository, CC BY 4.0). Unpack https://archive.ics.uci.edu/static/public/2/adult.zip
# into data/adult, or name your copies with --set data.train=PATH --set data.eval=PATH.
model:
  loss: binary_cross_entropy
  layers:
    - name: categories
      type: embedding
      inputs: &all [workclass, education, marital_status, occupation, relationship, race, sex,
                    native_country]
      buckets: 10000
      dim: 8
    - {type: concat, inputs: [numeric, categories]}
    - {name: fc1, type: dense, units: 64, activation: relu}
    - {name: fc2, type: dense, units: 32, activation: relu}
    - {name: deep, type: dense, units: 1}

    - {name: wide, type: embedding_bag, inputs: *all, combiner: sum, buckets: 10000, dim: 1}
    - {name: wide_cross, type: embedding, inputs: [education, occupation], cross: true,
       buckets: 10000, dim: 1}
    - {type: add, inputs: [deep, wide, wide_cross]}

data:
  format: csv
  train: ../data/adult/adult.data
  eval: ../data/adult/adult.test
  columns: [age, workclass, fnlwgt, education, education_num, marital_status, occupation,
            relationship, race, sex, capital_gain, capital_loss, hours_per_week, native_country,
            income]
  numeric: [age, education_num, capital_gain, capital_loss, hours_per_week]
  categorical: *all
  label: income
  label_map: {"<=50K.": "<=50K", ">50K.": ">50K"}  # The test file's labels end in a full stop.

optimizer:
  name: adagrad
  learning_rate: 0.1
  gradient_multipliers: {"categories.*": 4}  # A row gets only its own samples' part of a batch.
  clip_norm: 5

train:
  batch_size: 64
  epochs: 8

checkpoint:
  best: auc
