package control

import (
	"fmt"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// A job whose model fits only with sharding, recomputation or offloading is started on trust that its script uses
// the package, which does those. This file is for a script that turns out not to, or whose package is too old.

// importPatience is long because packages before the imported report say nothing until their model has loaded.
const importPatience units.Seconds = 1800

// seemsPlain reports whether the attempt's plan counts on a package that there has been no sign of.
func (a *attempt) seemsPlain() bool { return a.OnTrust && !a.Imported && !a.task.UsesPackage() }

func (a *attempt) plainScriptFix() string {
	return fmt.Sprintf("%s is predicted to fit only with a plan such as %s, and the script has shown no sign of using Motley's Python package, which would run it; "+
		"use the package, list under plans what the script does by itself, or drop the model line", a.task.Spec.Model.Name, a.Label)
}

// stopIfPlain fails a job that has had ample time to import the package.
func (a *attempt) stopIfPlain() {
	if a.seemsPlain() && a.task.FinalState == "" && a.Stop == nil && a.watchedFor() > importPatience {
		a.task.end(job.Failed, backend.Exit{Failure: a.plainScriptFix()})
	}
}

// stopIfPlanIgnored stops workers whose package is too old for their plan, and would train under another by its name.
func (a *attempt) stopIfPlanIgnored() {
	t := a.task
	feature := t.Abilities.Ignores(a.Plan())
	if feature == "" || a.Stop != nil || !t.Resumable() {
		return
	}
	a.stop(t.Grace(), sched.Reason{})
	if t.replan() != nil {
		t.end(job.Failed, backend.Exit{Failure: fmt.Sprintf(
			"its Python package does not know of %s, and no other plan is left; install the package from this release", feature)})
	}
}
