"""Has a transformers.Trainer on any number of workers do what it does in one process.

The Trainer's loop goes on as for one process, with the script's own batches and accumulation. Motley loads each
step's samples in its place, and shares the computing among the workers.
"""
