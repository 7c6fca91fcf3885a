# Which communication period reaches 87% on Fashion-MNIST soonest, on this machine?
config: ../fashion_mlp.yaml
vary:
  elastic.communication_period: [1, 4, 16, 64, 256]
workers: 2
seeds: 3
target: accuracy=0.87
