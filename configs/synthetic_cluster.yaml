# Two servers and two workers to start by hand, in any order. It needs no files.
#   easgd-ps configs/synthetic_cluster.yaml --task-index 0      (and 1)
#   easgd-worker configs/synthetic_cluster.yaml --task-index 0  (and 1)
cluster:
  ps: [127.0.0.1:2222, 127.0.0.1:2223]
  worker: [127.0.0.1:2224, 127.0.0.1:2225]

model:
  layers:
    - {name: hidden, type: dense, units: 64, activation: relu}
    - {name: out, type: dense, units: 10}

data: {format: synthetic, shape: [32], classes: 10, noise: 1.5}
optimizer: {name: adagrad, learning_rate: 0.1}
train: {batch_size: 64, steps: 2000}
