# Stands in for a training script that has limits and a warning, and cannot start beside itself: sh troubled.sh TEXT.
if [ -n "$MOTLEY_GATE" ]; then echo "$1" && exit 3; fi
report() { echo "{\"version\": 1, $1}" >>"$MOTLEY_REPORTS"; }
limits='"micro_batch": 8, "keeps_passes": "loss", "replicas": [1, 2], "obstacles": {"fsdp": "<b>Net</b> has no repeated blocks"}'
report '"event": "hello", "abilities": {"plans": ["ddp"], "standby": true, "batch": 16, '"$limits}"
report '"event": "warning", "cause": "damaged-checkpoint", "step": 400, "steps": 200'
report '"event": "ready", "step": 200, "steps": 100000'
exec sleep 600
