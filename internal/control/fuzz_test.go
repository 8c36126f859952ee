package control

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
)

// Whatever one job's workers report, the loop must still store, decide, and run the next job.
func FuzzReports(f *testing.F) {
	const hello = `{"version":1,"event":"hello","abilities":{"plans":["ddp","uneven","fork"],"batch":8,"standby":true}}` + "\n"
	const step = `{"version":1,"event":"step","step":3,"step_s":0.5,"loss":2,"peak_bytes":1e9,"shares":[4,4],"busy_s":[0.1,0.4]}` + "\n"
	f.Add(hello+`{"version":1,"event":"ready","step":0,"steps":50}`+"\n"+step+step+step, false)
	f.Add(hello+`{"version":1,"event":"ready","steps":9}`+"\n"+`{"version":1,"event":"saved","step":2,"save_s":1}`+"\n"+`{"version":1,"event":"handed_in","steps":5}`, true)
	f.Add(`{"version":1,"event":"crashed","rank":1,"cause":"memory"}`+"\n"+`{"version":1,"event":"left","step":2147483647}`, false)
	f.Add(hello+strings.Repeat(`{"version":1,"event":"step","step":9,"step_s":1e-9,"loss":-1e308,"peak_bytes":1e308,"shares":[1,1],"busy_s":[5e-324,9e8]}`+"\n", 4), false)
	f.Fuzz(func(t *testing.T, lines string, fork bool) {
		w := newWorld(t, "motley", 2)
		id := w.submit(fake.Stubborn, "gpus: 1-2, grace: 1s, target_loss: 0.1, fork: "+map[bool]string{true: "yes", false: "no"}[fork])
		next := w.submit(fake.Plain, "steps: 1")
		for sent, line := range strings.SplitN(lines, "\n", 20) {
			if report, ok := job.ParseReport([]byte(line)); ok {
				if a, err := w.service.attempt(backend.GangID{Job: id, Generation: 1}); err == nil {
					a.hearCall(Call{Reports: []job.Report{report}, Sent: int64(sent)})
				}
				w.run(1, 1)
			}
		}
		_ = w.service.cancel(id)
		w.restart()
		w.run(3, 1e10)
		w.expect(next, succeeded)
	})
}
