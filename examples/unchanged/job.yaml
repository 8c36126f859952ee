# The script knows nothing of Motley. It gets two workers, and keeps them until it ends.
command: python3 plain_ddp.py
gpus: 2
