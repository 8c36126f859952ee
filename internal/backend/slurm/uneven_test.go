package slurm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAnUnevenGangIsOneHeterogeneousJob(t *testing.T) {
	t.Parallel()
	s := newService(newCluster(t, "a100:4", "a100:4"), "--slurm-gpus", "7").startServer()
	s.submit("seven", `gpus: 7
host_memory_gib: 0.5
command: echo "$LOCAL_RANK of $LOCAL_WORLD_SIZE on $CUDA_VISIBLE_DEVICES, $WORLD_SIZE in all" >new-$RANK; mv new-$RANK place-$RANK; until [ -e done ]; do sleep 0.2; done`)
	for rank := range 7 {
		want := fmt.Sprintf("%d of 4 on 0,1,2,3, 7 in all\n", rank)
		if rank >= 4 {
			want = fmt.Sprintf("%d of 3 on 0,1,2, 7 in all\n", rank-4)
		}
		file := fmt.Sprint("place-", rank)
		s.makes("seven", file)
		if got := read(s.home, file); got != want {
			t.Errorf("rank %d is %q, not %q", rank, got, want)
		}
	}
	var components []string
	for _, job := range s.queue(owner, "%i,%D,%b,%m") {
		_, component, _ := strings.Cut(job, "+")
		components = append(components, strings.NewReplacer("gres:", "", "gres/", "").Replace(component))
	}
	if want := []string{"0,1,gpu:a100:4,2G", "1,1,gpu:a100:3,1.50G"}; !slices.Equal(components, want) {
		t.Errorf("Slurm was asked for %v, not %v", components, want)
	}
	s.write("done", "")
	s.says("seven", "succeeded", "")
	s.leavesNothing()
}
