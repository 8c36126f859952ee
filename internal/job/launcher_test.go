package job_test

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
)

func TestACommandThatPlainlyStartsItsOwnWorkersIsRefused(t *testing.T) {
	for command, launcher := range map[string]string{
		`torchrun --nproc-per-node 2 train.py`:                                "torchrun",
		`[/opt/bin/torchrun, --standalone, train.py]`:                         "torchrun",
		`torchrun --nnodes=1 --node_rank=0 train.py --name 'a b'`:             "torchrun",
		`cd src && A=1 timeout 2h python3 -u -m torch.distributed.run x.py`:   "torchrun",
		`[python, -m, torch.distributed.launch, train.py]`:                    "torch.distributed.launch",
		`uv run accelerate launch --num_processes 16 train.py | tee log`:      "accelerate launch",
		`[bash, -c, "source env.sh; exec deepspeed train.py"]`:                "deepspeed",
		`mpirun -np 2 python train.py`:                                        "mpirun",
		`echo torchrun train.py`:                                              "",
		`echo "first; torchrun train.py"`:                                     "",
		`[python, train.py, --launcher, torchrun]`:                            "",
		`python train.py --deepspeed ds.json`:                                 "",
		`python deepspeed.py`:                                                 "",
		`accelerate launch --multi_gpu train.py`:                              "accelerate launch",
		`accelerate launch train.py`:                                          "",
		`accelerate env`:                                                      "",
		`deepspeed --help`:                                                    "",
		`accelerate launch --num_processes=1 train.py`:                        "",
		`test -e done || torchrun train.py`:                                   "",
		`if [ $RANK = 0 ]; then torchrun --nproc-per-node 2 train.py; fi`:     "",
		`torchrun --log-dir "a b" --nnodes 2 --rdzv-endpoint host:1 train.py`: "",
		`[torchrun, --nnodes=$(WORLD_SIZE), --node-rank=$(RANK), train.py]`:   "",
	} {
		for gpus, refused := range map[string]bool{"1": false, "1-2": launcher != ""} {
			spec, err := job.ReadSpec(input.NewFile("a.yaml", "gpus: "+gpus+"\ncommand: "+command), func(path string) string { return path }, nil, nil)
			if err != nil {
				t.Fatalf("%s cannot be read, so neither could a stored job with it: %v", command, err)
			}
			err = spec.CheckLauncher()
			if (err != nil) != refused || refused && !strings.HasPrefix(err.Error(), "a.yaml:2: "+launcher+" starts workers") {
				t.Errorf("%s on %s GPUs: got %v", command, gpus, err)
			}
		}
	}
}
