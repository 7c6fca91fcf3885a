# The central experiment of Zhang, Choromanska and LeCun (arXiv 1412.6651), on Fashion-MNIST: how
# much does a longer period harm each algorithm, when each has its best learning rate?
config: ../fashion_mlp.yaml
set:
  optimizer.name: sgd
  optimizer.initial_accumulator_value: null
  elastic.moving_rate: paper
  elastic.overlap: false  # The paper's workers wait for each exchange.
  train.epochs: 10
vary:
  elastic.algorithm: [easgd, eamsgd, downpour, local_sgd]
  elastic.communication_period: [1, 4, 16, 64]
tune:
  optimizer.learning_rate: [0.01, 0.02, 0.05, 0.1, 0.2, 0.5]
workers: 4
seeds: 3
target: accuracy=0.85
