# A short job that is there from the start.
command: python train.py --text python
steps: 250
