# Two consumer cards in one machine.
nodes:
  - {gpu: rtx-4090, gpus: 2}
