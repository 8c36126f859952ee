package server

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/estimate"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/fifo"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
)

func TestARetriedSubmissionMakesOneJob(t *testing.T) {
	s := newTestServer(t, "1xa100")
	submission := spec(fake.Plain, "")
	submission.Key = "k"
	var retries sync.WaitGroup
	for range 8 {
		retries.Go(func() {
			if j, err := call[api.Job](s, adminToken, "POST /jobs", submission); err != nil || j.ID != 1 {
				t.Errorf("got job %d, %v", j.ID, err)
			}
		})
	}
	retries.Wait()
	if j := must(call[api.Job](s, s.token("ada", "user"), "POST /jobs", submission)); j.ID != 2 {
		t.Errorf("another user's key gave job %d", j.ID)
	}
	for _, submission.Spec = range []string{"command: [other]", spec(fake.Plain, "priority: high").Spec} {
		if _, err := call[api.Job](s, adminToken, "POST /jobs", submission); statusOf(err) != 409 {
			t.Errorf("%s under the same key: %v", submission.Spec, err)
		}
	}
}

func TestPagesCoverEveryJobOnceAndHideOthersCommands(t *testing.T) {
	s := newTestServer(t, "1xa100")
	for range 5 {
		s.submit(adminToken, fake.Plain, "")
	}
	must(call[api.Job](s, adminToken, "POST /jobs/2/cancel", nil))
	bob := s.token("bob", "user")
	for query, want := range map[string][]int64{"all=false": {1, 3, 4, 5}, "all=true&newest=true": {5, 4, 3, 2, 1}, "state=cancelled": {2}} {
		var ids []int64
		for page := (api.Jobs{}); ids == nil || page.Next != 0; {
			page = must(call[api.Jobs](s, bob, fmt.Sprintf("GET /jobs?%s&limit=2&after=%d", query, page.Next), nil))
			for _, j := range page.Jobs {
				ids = append(ids, j.ID)
				if j.Command != nil || j.Workdir != "" {
					t.Errorf("bob sees %v in %s", j.Command, j.Workdir)
				}
			}
		}
		if !slices.Equal(ids, want) {
			t.Errorf("%s: got %v", query, ids)
		}
	}
}

func TestPredictionsComeTrueAndWhySaysWhatWouldHelp(t *testing.T) {
	s := newTestServer(t, "2xa100")
	s.submit(adminToken, fake.Trains, "name: first, steps: 200, resumable: false")
	s.run(5)
	preview := must(call[api.Why](s, adminToken, "POST /previews", spec(fake.Trains, "gpus: 2, steps: 20")))
	second := s.submit(adminToken, fake.Trains, "gpus: 2, steps: 20")
	why := get[api.Why](s, "/jobs/%d/why", second.ID)
	if second.ID != 2 || !reflect.DeepEqual(preview.Job.Predicted, why.Job.Predicted) || why.Cause != string(sched.NoRoom) {
		t.Fatalf("the dry run said %+v, and why says %+v", preview.Job.Predicted, why)
	}
	if o, help := why.Options[0], why.WouldHelp; o.Verdict != "taken" || o.TakenBy[0] != "first" || len(help) != 1 || help[0].Change != "gpus" || help[0].Then.On.GPUs != 1 {
		t.Errorf("the options are %+v, and the help %+v", why.Options, help)
	}
	s.run(200)
	if off := get[api.Job](s, "/jobs/2").Started.Sub(why.Job.Predicted.Start).Abs(); off > 2*time.Second {
		t.Errorf("the predicted start was off by %s", off)
	}
	if course := get[api.Course](s, "/jobs/first/course"); len(course.History) != 1 || len(course.Samples) < 100 || len(course.Samples) > 170 {
		t.Errorf("200 steps left %d samples, in %+v", len(course.Samples), course.History)
	}
}

func TestAWorkerReportsOverHTTPAndGetsItsOrders(t *testing.T) {
	s := newTestServer(t, "1xa100", func(c *Config) { c.WorkerURL = "http://server" })
	s.submit(adminToken, fake.Stubborn, "grace: 2s")
	link := s.workers.Gangs()[0].Link
	send := func(sent int64, received int, lines ...string) (api.Orders, error) {
		body := api.Reports{Sent: sent, Received: received}
		for _, line := range lines {
			body.Reports = append(body.Reports, json.RawMessage(`{"version": 1, `+line+"}"))
		}
		return call[api.Orders](s, link.Token, "POST "+strings.TrimPrefix(link.URL, "http://server"+api.Prefix), body)
	}
	opening := []string{`"event": "hello"`, `"event": "ready", "steps": 9`, `"event": "step", "step": -1`}
	must(send(0, 0, opening...))
	must(send(3, 0, `"event": "step", "step": 4, "step_s": 2, "loss": 0.5`))
	if repeated, j := must(send(0, 0, opening...)), get[api.Job](s, "/jobs/1"); j.Step != 4 || j.StepTime != 2 || j.Steps != 9 || repeated.Heard != 4 {
		t.Fatalf("after %d reports, the job is %+v", repeated.Heard, j)
	}
	must(call[api.Job](s, adminToken, "POST /jobs/1/hold", nil))
	for received, want := range []string{`[{"order":"stop","number":1,"offset":0}]`, "[]"} {
		if got := fmt.Sprintf("%s", must(send(4, received)).Orders); got != want {
			t.Errorf("having had %d orders, it gets %s", received, got)
		}
	}
	s.run(10)
	if _, err := send(4, 1, `"event": "step", "step": 8`); statusOf(err) != 409 {
		t.Errorf("a report from a generation that is over: %v", err)
	}
}

func TestBorrowingComesFromUnownedGPUsFirstAndThenFromIdleQuotaInProportion(t *testing.T) {
	queue := func(name string, quota, used float64) control.Queue {
		return control.Queue{Queue: sched.Queue{Name: name, Quota: quota}, Used: used}
	}
	got := describeQueues([]control.Queue{queue("a", 2, 8), queue("b", 6, 0), queue("c", 4, 2)}, 14).Loans
	if want := []api.Loan{{From: "b", To: "a", GPUs: 3}, {From: "c", To: "a", GPUs: 1}}; !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestHistoryReplaysAsAScenarioHereAndOnOtherGPUs(t *testing.T) {
	s := newTestServer(t, "2xa100", func(c *Config) { c.Control.Queues = []sched.Queue{{Name: "a,b", Quota: 1}} })
	s.submit(adminToken, fake.Plain, "gpus: 2, steps: 60, queue: 'a,b'")
	s.submit(adminToken, fake.Trains, "gpus: 2, steps: 40, deadline: 1h")
	s.submit(adminToken, fake.Plain, "start_after: 1h")
	s.run(60)
	must(call[api.Job](s, adminToken, "POST /jobs/3/cancel", nil))
	exported := get[api.Scenario](s, "/history?add=2xh100")
	makespan := func(changes scenario.Changes) float64 {
		read := must(scenario.Read(scenario.Source{Open: func(name string) (*input.File, error) {
			if text, ok := exported.Files[name]; ok {
				return input.NewFile(name, text), nil
			}
			return nil, fs.ErrNotExist
		}}, changes))
		stints := must(sim.Run(t.Context(), read, fifo.Policy{}, sim.Options{})).Stints
		return float64(stints[len(stints)-1].End)
	}
	really := get[api.Job](s, "/jobs/2").Ended.Sub(get[api.Job](s, "/jobs/1").Submitted).Seconds()
	here, there := makespan(scenario.Changes{}), makespan(scenario.Changes{Cluster: must(cluster.ReadInline("2xh100"))})
	if exported.Jobs != 2 || exported.LeftOut != 1 || here < really*0.75 || here > really*1.05 || there >= here {
		t.Errorf("what took %v s replays in %v s, and in %v s on faster GPUs: %+v", really, here, there, exported)
	}
}

// No submission may crash the server, or reach the queue with a name that is not safe in a path.
func FuzzSubmission(f *testing.F) {
	f.Add("command: python train.py\ngpus: 1-4\nbatch: 8\nmodel: gpt2\nplans: all\nenv: {A: b}", "", "job.yaml")
	f.Add("{command: [a, $(RANK)], name: é, fork: true, deadline: 1h, cpus: 2, gpu_types: [t4], stall_after: 5}", "", "../x")
	f.Add("command: x\nmodel: m", `{"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2, "vocab_size": 99}`, "")
	f.Add("command: x\ngraph: m", `{"version": 1}`, "")
	c := must(cluster.ReadInline("4xa100,2xt4"))
	f.Fuzz(func(t *testing.T, text, attached, file string) {
		spec, err := new(Server).readSubmission(t.Context(), api.Submission{Spec: text, File: file, Workdir: "/", Attached: map[string]api.File{"m": {Text: attached}}})
		if err != nil {
			return
		}
		if _, err := json.Marshal(spec); err != nil || spec.Name == "" || spec.Name[0] == '.' || strings.ContainsAny(spec.Name, "/\\ \n\x1b<") {
			t.Fatalf("accepted the name %q, %v", spec.Name, err)
		}
		menu, err := estimate.New(c, nil).Menu(spec, plan.Experience{})
		if err != nil {
			return
		}
		for _, o := range menu.Options {
			if gpus := o.Layout.GPUs(); gpus < spec.MinGPUs || gpus > spec.MaxGPUs || !(o.Step > 0) {
				t.Fatalf("its menu has %+v", o)
			}
		}
	})
}
