# The same question for two emulated links, and how close `auto` comes to the best answer.
config: ../fashion_mlp.yaml
set:
  network.emulate.delay: 1ms
vary:
  network.emulate.bandwidth: [100Mbit, 1Gbit]
  elastic.communication_period: [16, 32, 64, 128, 256, auto]
workers: 2
seeds: 3
target: accuracy=0.87
