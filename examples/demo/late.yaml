# A short job that arrives while the long one holds everything.
# Naming its model lets Motley predict its speed and memory before it has run.
command: python3 train.py --text docs
model: tiny-gpt.json
batch: 32
steps: 250
start_after: 35s
