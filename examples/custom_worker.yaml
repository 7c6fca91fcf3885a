# For custom_worker.cpp, which registers this model and this optimizer.
cluster:
  ps: [127.0.0.1:2222]
  worker: [127.0.0.1:2223]
model: {type: prototypes, classes: 4}
data: {format: synthetic, shape: [16], classes: 4}
optimizer: {name: sign_sgd, learning_rate: 0.01}
train: {batch_size: 32, steps: 1000}
