# The net of the EASGD paper (Zhang, Choromanska and LeCun).
# CIFAR-10 (Krizhevsky, Nair and Hinton) is at
# https://www.cs.toronto.edu/~kriz/cifar.html. Put folders of PNG or JPEG, one for each class, in
# data/cifar10/train and data/cifar10/test, or name other folders or the binary version with
#   --set 'data.train=PATH/data_batch_*.bin' --set data.eval=PATH/test_batch.bin
model:
  input: [28, 28, 3]
  layers:
    - {name: conv1, type: conv2d, filters: 64, kernel_size: 5, activation: relu}
    - {type: max_pool, pool_size: 2}
    - {name: conv2, type: conv2d, filters: 128, kernel_size: 5, activation: relu}
    - {type: max_pool, pool_size: 2}
    - {name: conv3, type: conv2d, filters: 64, kernel_size: 3, activation: relu}
    - {name: fc1, type: dense, units: 256, activation: relu}
    - {type: dropout, rate: 0.5}
    - {name: fc2, type: dense, units: 10}

data:
  train: ../data/cifar10/train
  eval: ../data/cifar10/test
  class_names: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
  normalize: {mean: [0.49, 0.48, 0.45], std: [0.25, 0.24, 0.26]}
  size: 32
  crop: 28
  flip: true

optimizer:
  name: rmsprop
  learning_rate: 0.001

train:
  batch_size: 64
  epochs: 16
