# The script saves on SIGTERM and resumes by itself, so Motley may stop and resize it.
# Each start gets a micro-batch and an accumulation that keep the batch at 24.
command:
  - python3
  - elastic_ddp.py
  - --folder=$(MOTLEY_CHECKPOINTS)
  - --steps=$(MOTLEY_STEPS)
  - --micro-batch=$(MOTLEY_MICRO_BATCH)
  - --accumulation=$(MOTLEY_ACCUMULATION)
resumable: true
gpus: 1-4
batch: 24
micro_batch: 12
steps: 2000
