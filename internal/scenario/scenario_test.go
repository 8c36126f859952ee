package scenario

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
)

func read(speeds, jobs string) (*Scenario, error) {
	return Read(func(name string) (*input.File, error) {
		return input.NewFile(name, map[string]string{
			"cluster.csv": "node,gpu_type,gpus\nn0,a40,2\nn1,a40,2\n",
			"speeds.csv":  "model,gpu_type,gpus,layout,plan,step_s\nbert,a40,1,1,dp,4\nbert,a40,4,2+2,dp,2\nbert,a40,4,4,dp,1\nbert,h100,1,1,dp,3\n" + speeds,
			"jobs.csv":    "job,submit_s,model,steps,gpus,gpu_type,elastic\n" + jobs,
		}[name]), nil
	})
}

func TestMenusHoldOnlyWhatAJobMayUseHere(t *testing.T) {
	s, err := read("", "elastic,0,bert,10,1,A40,1\nrigid,0,bert,10,1,,0")
	if err != nil {
		t.Fatal(err)
	}
	if elastic, rigid := s.Jobs[0], s.Jobs[1]; len(elastic.Menu.Options) != 2 || len(rigid.Menu.Options) != 1 || elastic.Request.Type != "a40" {
		t.Errorf("got %+v", s.Jobs)
	}
}

func TestBadScenariosAreRefusedAtTheirLine(t *testing.T) {
	for _, test := range [][3]string{
		{"", "", "jobs.csv: there are no jobs"},
		{"", "j,0,burt,10,1", `jobs.csv:2: speeds.csv has no model "burt"; did you mean "bert"?`},
		{"", "j,0,bert,10,1,a400", `jobs.csv:2: cluster.csv has no GPU type "a400"; did you mean "a40"?`},
		{"", "j,0,bert,10,64", `jobs.csv:2: no row of speeds.csv both matches the request of job "j" and fits the cluster; the nearest that can run is 4 × a40`},
		{"", "j,0,bert,10,1\nj,0,bert,10,1", "jobs.csv:3: the job \"j\" is already on line 2"},
		{"", "j,-1,bert,10,1", `jobs.csv:2: submit_s is "-1"`},
		{"", "j,0,bert,1e14,1", "3,000 years"},
		{"bert,a40,3,1+1,dp,1", "", "speeds.csv:6: the layout has 2 GPUs but gpus is 3"},
		{"bert,a40,2,1x2,dp,1", "", `speeds.csv:6: layout is "1x2"`},
		{"bert,a40,1,1,dp,5", "", "speeds.csv:6: line 2 already gives"},
		{"bert,a40,2,2,dp,0", "", `speeds.csv:6: step_s is "0"`},
	} {
		if _, err := read(test[0], test[1]); err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("got %v, want %q", err, test[2])
		}
	}
}
