# A residual net of eight layers with batch norm, after He, Zhang, Ren and Sun.
# CIFAR-10 (Krizhevsky, Nair and Hinton) is at
# https://www.cs.toronto.edu/~kriz/cifar.html. Put folders of PNG or JPEG, one for each class, in
# data/cifar10/train and data/cifar10/test, or name other folders or the binary version with
#   --set 'data.train=PATH/data_batch_*.bin' --set data.eval=PATH/test_batch.bin
model:
  input: [32, 32, 3]
  layers:
    - {name: conv0, type: conv2d, filters: 16, kernel_size: 3, padding: 1}
    - {name: bn0, type: batch_norm, activation: relu}

    - {name: conv1a, type: conv2d, filters: 16, kernel_size: 3, padding: 1}
    - {name: bn1a, type: batch_norm, activation: relu}
    - {name: conv1b, type: conv2d, filters: 16, kernel_size: 3, padding: 1}
    - {name: bn1b, type: batch_norm}
    - {name: block1, type: add, inputs: [bn1b, bn0], activation: relu}

    - {name: conv2a, type: conv2d, filters: 32, kernel_size: 3, padding: 1, strides: 2}
    - {name: bn2a, type: batch_norm, activation: relu}
    - {name: conv2b, type: conv2d, filters: 32, kernel_size: 3, padding: 1}
    - {name: bn2b, type: batch_norm}
    - {name: skip2, type: conv2d, input: block1, filters: 32, kernel_size: 1, strides: 2}
    - {name: block2, type: add, inputs: [bn2b, skip2], activation: relu}

    - {name: conv3a, type: conv2d, filters: 64, kernel_size: 3, padding: 1, strides: 2}
    - {name: bn3a, type: batch_norm, activation: relu}
    - {name: conv3b, type: conv2d, filters: 64, kernel_size: 3, padding: 1}
    - {name: bn3b, type: batch_norm}
    - {name: skip3, type: conv2d, input: block2, filters: 64, kernel_size: 1, strides: 2}
    - {name: block3, type: add, inputs: [bn3b, skip3], activation: relu}

    - {type: global_average_pool}
    - {name: fc, type: dense, units: 10}

data:
  train: ../data/cifar10/train
  eval: ../data/cifar10/test
  class_names: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
  normalize: {mean: [0.49, 0.48, 0.45], std: [0.25, 0.24, 0.26]}
  size: 32
  pad: 4
  flip: true

optimizer:
  name: nesterov
  learning_rate: 0.1
  momentum: 0.9
  l2: 5e-4
  schedule: {type: cosine, warmup_steps: 100}

train:
  batch_size: 64
  epochs: 16
