package scenario_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/sim/scenario/scenariotest"
)

const speeds = "model,gpu_type,gpus,layout,plan,step_s\nbert,a40,1,1,dp,4\nbert,a40,4,2+2,dp,2\nbert,a40,4,4,dp,1\nbert,h100,1,1,dp,3\n"

// read has two small nodes and one model, unless the files given say otherwise.
func read(jobs string, files map[string]string, changes scenario.Changes) (*scenario.Scenario, error) {
	all := map[string]string{
		"cluster.csv": "node,gpu_type,gpus\nn0,a40,2\nn1,a40,2\n",
		"speeds.csv":  speeds,
		"jobs.csv":    "job,submit_s,model,steps,gpus,gpu_type,elastic,global_batch,queue,priority\n" + jobs,
	}
	maps.Copy(all, files)
	return scenario.Read(scenariotest.Source(all), changes)
}

func TestMenusHoldOnlyWhatAJobMayUseHere(t *testing.T) {
	s, err := read("elastic,0,bert,10,1,A40,1\nrigid,0,bert,10,1,,0", nil, scenario.Changes{})
	if err != nil {
		t.Fatal(err)
	}
	if elastic, rigid := s.Jobs[0], s.Jobs[1]; len(elastic.Menu.Options) != 2 || len(rigid.Menu.Options) != 1 || elastic.Request.Type != "a40" || s.Predicted {
		t.Errorf("got %+v", s)
	}
}

func TestThePlannerSuppliesARealModelsMenu(t *testing.T) {
	s, err := read("j,0,gpt2,10,2,,1,64", nil, scenario.Changes{})
	if err != nil || !s.Predicted || len(s.Jobs[0].Menu.Sizes) < 2 || s.Jobs[0].Batch != 64 {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestARealModelWithAdaptersFitsWhereTheWholeDoesNot(t *testing.T) {
	for rank, fits := range map[string]bool{"": false, "16": true} {
		jobs := "job,submit_s,model,steps,gpus,global_batch,seq_len,lora\nj,0,llama-3-70b,10,4,8,512," + rank
		if _, err := read("", map[string]string{"jobs.csv": jobs}, scenario.Changes{}); (err == nil) != fits {
			t.Errorf("with lora %q: %v", rank, err)
		}
	}
}

func TestAJobMayAskForASizeThatOnlyAnotherTypeOrAMixtureIsPlannedAt(t *testing.T) {
	const large = "node,gpu_type,gpus\nh0,h100,8\nh1,h100,8\nh2,h100,8\nh3,h100,8\n"
	for _, others := range []string{"a0,a100,4\n", "a0,a100,8\na1,a100,8\na2,a100,4\n"} {
		if _, err := read("j,0,gpt2,10,20,h100,1,64", map[string]string{"cluster.csv": large + others}, scenario.Changes{}); err != nil {
			t.Error(err)
		}
	}
}

func TestAddedGPUsJoinTheirTypeOrAreRefusedWithoutSpeeds(t *testing.T) {
	for added, want := range map[string]string{
		"3xa40":  "[{n0 2} {n1 2} {added-2 2} {added-3 1}] 2",
		"8xh100": "[{n0 2} {n1 2} {added-2 8}] 3",
		"8xl40s": "no job has a speed on the added L40S",
	} {
		more, _ := cluster.ReadInline(added)
		s, err := read("j,0,bert,10,1", nil, scenario.Changes{Add: more})
		got := fmt.Sprint(err)
		if err == nil {
			var nodes []string
			for _, node := range s.Cluster.Nodes {
				nodes = append(nodes, fmt.Sprintf("{%s %d}", node.Name, node.GPUs))
			}
			got = fmt.Sprint(nodes, len(s.Jobs[0].Menu.Options))
		}
		if !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", added, got, want)
		}
	}
}

func TestBadScenariosAreRefusedAtTheirLine(t *testing.T) {
	const job = "j,0,bert,10,1"
	for _, test := range []struct{ jobs, file, text, want string }{
		{"", "", "", "jobs.csv: there are no jobs"},
		{"j,0,burt,10,1", "", "", `jobs.csv:2: speeds.csv has no model "burt"; did you mean "bert"?`},
		{"j,0,llama-3-70b,10,1,,,8", "", "", "jobs.csv:2: no plan for llama-3-70b fits"},
		{"j,0,bert,10,1,a400", "", "", `jobs.csv:2: the cluster has no GPU type "a400"; did you mean "a40"?`},
		{"j,0,bert,10,64", "", "", `jobs.csv:2: job "j" cannot run as requested on this cluster; the nearest that can run is 4 × a40`},
		{job + "\n" + job, "", "", `jobs.csv:3: the job "j" is already on line 2`},
		{"j,-1,bert,10,1", "", "", `jobs.csv:2: submit_s is "-1"`},
		{"j,0,bert,1e14,1", "", "", "3,000 years"},
		{job + ",,,,,hgih", "", "", `jobs.csv:2: unknown priority "hgih"`},
		{job + ",,,,visoin", "queues.csv", "queue,gpus\nvision,2", `jobs.csv:2: there is no queue "visoin"; did you mean "vision"?`},
		{job, "queues.csv", "queue,gpus\na,3\nb,2", "queues.csv:3: the quotas come to 5.0 average GPUs, and the cluster has 4"},
		{job, "speeds.csv", speeds + "bert,a40,3,1+1,dp,1", "speeds.csv:6: the layout has 2 GPUs but gpus is 3"},
		{job, "speeds.csv", speeds + "bert,a40,2,1x2,dp,1", `speeds.csv:6: layout is "1x2"`},
		{job, "speeds.csv", speeds + "bert,a40,1,1,dp,5", "speeds.csv:6: line 2 already gives"},
		{job, "speeds.csv", speeds + "bert,a40,2,2,dp,0", `speeds.csv:6: step_s is "0"`},
	} {
		if _, err := read(test.jobs, map[string]string{test.file: test.text}, scenario.Changes{}); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestAPlansLabelMayBeInAnotherCase(t *testing.T) {
	s, err := read("", map[string]string{"jobs.csv": "job,submit_s,model,steps,gpus,plan\nj,0,bert,10,1,DP"}, scenario.Changes{})
	if err != nil || s.Jobs[0].Request.Plan != "dp" {
		t.Errorf("got %+v, %v", s, err)
	}
}
