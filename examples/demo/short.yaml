# A short job that is there from the start.
command: python3 train.py --text python
steps: 250
