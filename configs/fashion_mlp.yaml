# A 784-256-128-10 perceptron on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research), from
# Debian's package dataset-fashion-mnist.
model:
  input: [28, 28]
  layers:
    - {name: fc1, type: dense, units: 256, activation: relu}
    - {name: fc2, type: dense, units: 128, activation: relu}
    - {name: fc3, type: dense, units: 10}

data:
  format: idx
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  eval: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  divide_by: 255
  class_names: [T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]

optimizer:
  name: adagrad
  learning_rate: 0.02
  initial_accumulator_value: 1e-4  # TensorFlow's 0.1 learns much more slowly.

elastic:
  communication_period: 10

train:
  batch_size: 128
  epochs: 15
