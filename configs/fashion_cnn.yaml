# A small convolutional net on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research), from
# Debian's package dataset-fashion-mnist.
model:
  input: [28, 28]
  layers:
    - {name: conv1, type: conv2d, filters: 32, kernel_size: 3, activation: relu}
    - {name: conv2, type: conv2d, filters: 64, kernel_size: 3, activation: relu}
    - {type: max_pool, pool_size: 2}
    - {type: dropout, rate: 0.25}
    - {type: flatten}
    - {type: dropout, rate: 0.5}
    - {name: fc, type: dense, units: 10}

data:
  format: idx
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  eval: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  divide_by: 255
  class_names: [T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]

optimizer:
  name: adam
  learning_rate: 0.002

train:
  batch_size: 100
  epochs: 2
