# Stands in for a training script, and reports made-up figures: sh worker.sh STEPS SECONDS_A_STEP_ON_ONE_GPU.
# It shows whatever is added to the file JOB.say, and ends by itself within ten minutes.
echo "worker $RANK of $WORLD_SIZE, start $MOTLEY_GENERATION"
[ "$RANK" = 0 ] || exec sleep 600
report() { echo "{\"version\": 1, $1}" >>"$MOTLEY_REPORTS"; }
mkdir -p "$MOTLEY_CHECKPOINTS"
step=$(cat "$MOTLEY_CHECKPOINTS/step" 2>/dev/null || echo "${FIRST_STEP:-0}")
trap 'echo $step >"$MOTLEY_CHECKPOINTS/step"; report "\"event\": \"saved\", \"step\": $step"; exit 75' TERM
report '"event": "hello", "abilities": {"plans": ["ddp", "fsdp", "recompute"]}'
report "\"event\": \"ready\", \"step\": $step, \"steps\": $1"
for _ in $(seq 1200); do
  step=$((step + 1))
  report "$(LC_ALL=C awk -v step="$step" -v alone="$2" -v n="$WORLD_SIZE" 'BEGIN {
    printf "\"event\": \"step\", \"step\": %d, \"step_s\": %f, \"loss\": %f", step, alone / n ^ 0.9 * (1 + sin(step * step) / 50), 1.5 + 9 / step ^ 0.3 + sin(step * step) / 20
  }')"
  if [ -e "$MOTLEY_JOB.say" ]; then cat "$MOTLEY_JOB.say" && rm "$MOTLEY_JOB.say"; fi
  sleep 0.5 &
  wait
done
