#!/usr/bin/env bash
# How commit c729e00 wrote the files beside this script. They stand for what users have, so never edit them to pass a test.
#
#   make.sh PYTHON    where PYTHON has PyTorch; it also needs git, go and curl
#
#   state.tar.gz              a stopped server's state folder, with the jobs below
#   answers.jsonl             what that server last said of each job: GET /jobs/N, then /jobs/N/course
#   profile.json              from motley profile, then motley calibrate on invented runs
#   graph.json, program.json  from export_graph and motley shard
#   unbroken.pt               train.py's weights after a run with no scheduler
#
# The jobs inherit no PATH and find train.py in the server's HOME, so they run wherever the folder is unpacked.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
work=/tmp/motley-version-1

if [ "$HOME" != $work ]; then
	mkdir $work $work/source $work/bin
	git -C "$here/../../../.." archive c729e00 | tar -x -C $work/source
	go build -C $work/source -trimpath -o $work/bin/motley ./cmd/motley
	ln -s "$("$1" -c 'import sys; print(sys.prefix)')" $work/python
	exec env -i HOME=$work PATH=$work/bin:$work/python/bin:/usr/bin:/bin PYTHONPATH=$work/source/python bash "$0"
fi

cd $work
cp "$here/train.py" source/examples/demo/tiny-gpt.json .
python3 train.py unbroken.pt >/dev/null
python3 train.py graph.json
motley shard graph.json --cluster source/examples/shard/cluster.yaml --out program.json
cat >runs.csv <<END
model,seq_len,global_batch,gpu,gpus,dp,zero,micro_batch,recompute,status,step_s,peak_mem_gib
llama-3-8b,4096,256,h100,8,8,3,2,none,ok,31.5,71
llama-3-8b,4096,256,h100,8,8,3,1,none,ok,32.4,48
llama-3-8b,4096,256,h100,16,16,3,1,none,ok,16.6,40
llama-3-8b,4096,256,h100,16,16,3,1,full,ok,21.3,20
llama-3-8b,4096,256,h100,32,32,3,1,none,ok,8.6,36
llama-3-8b,4096,256,h100,8,8,1,4,none,oom,,
END
motley profile --cluster 2xcpu --out profile.json
motley calibrate runs.csv --profile profile.json --out profile.json

touch slow
motley serve --state state --listen 127.0.0.1:7439 --cluster 2xcpu --profile profile.json 2>server.log &
server=$!
trap 'kill $server' EXIT
until [ -e state/client.json ]; do sleep 0.2; done
token=$(motley token create ada --state state)
as_ada() { env -i LANG=C.UTF-8 MOTLEY_SERVER=http://127.0.0.1:7439 MOTLEY_TOKEN="$token" bin/motley "$@"; }
get() { curl -fsS -H "Authorization: Bearer $token" "http://127.0.0.1:7439/api/v1/jobs/$1"; }
await() { until get "$1" | python3 -c "import json, sys; j = json.load(sys.stdin); sys.exit(not ($2))"; do sleep 1; done; }
submit() {
	printf '%s\n' 'workdir: /' "${@:2}" >"$1.yaml"
	as_ada submit "$1.yaml"
}
trains_on() { await "$1" "j.get('step_s') and [g['gpus'] for g in j['holds']] == [$2]"; }
hold() {
	as_ada hold "$1"
	await "$1" "j['phase'] == 'held' and not j['holds']"
}

submit done 'command: until [ -e "$HOME/leave" ]; do sleep 0.2; done'
submit flaky 'command: test $MOTLEY_GENERATION -gt 1'
await 2 "j['state'] == 'failed'"
submit held 'command: "true"' 'start_after: 1h' 'model: tiny-gpt.json' 'seq_len: 64' 'batch: 8' 'steps: 10'
hold 3

# It runs out of memory until it recomputes, trains beside the first job, and grows when that one ends.
submit paused 'command: cd && python3 train.py paused.pt' 'gpus: 1-2' 'plans: [fsdp, recompute]' 'env: {NEEDS_RECOMPUTE: "1"}'
trains_on 4 1
touch leave
trains_on 4 2
hold 4

submit sharded 'command: cd && python3 train.py sharded.pt' 'gpus: 2' 'graph: graph.json' 'plans: [program]'
trains_on 5 2
hold 5

for id in 1 2 3 4 5; do
	get $id
	get $id/course
done >answers.jsonl
motley token revoke ada --state state
trap - EXIT
kill $server
wait $server
tar --owner 0 --group 0 --numeric-owner --sort name -czf "$here/state.tar.gz" state
cp answers.jsonl profile.json graph.json program.json unbroken.pt "$here"
