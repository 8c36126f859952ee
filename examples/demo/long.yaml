# A long job that takes whatever room the others leave.
command: python train.py --text go --layers 4 --width 96
batch: 32
steps: 700
gpus: 1-2
