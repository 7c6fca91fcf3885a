plugins: [build/libsmoothed.so]
optimizer: {name: smoothed, smoothing: 0.5, learning_rate: 0.1}

model:
  layers:
    - {name: hidden, type: dense, units: 64, activation: relu}
    - {name: out, type: dense, units: 10}
data: {format: synthetic, shape: [32], classes: 10, noise: 1.5}
train: {batch_size: 64, steps: 2000}
