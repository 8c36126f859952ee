package motley

import (
	"math"

	"github.com/motley-scheduler/motley/internal/sched"
)

// lengths learns how long jobs turn out to be.
//
// For jobs of unknown length it keeps a life table: of the jobs that ran for 2^i seconds, the share
// that ended before twice that. For stated lengths it keeps how far off they were.
type lengths struct {
	all    lifeTable
	byKind map[string]*lifeTable
	// The count and the sum of squares of log(true / stated).
	stated, squares float64
}

const bins = 30

type lifeTable struct{ entered, ended [bins]float64 }

// binOf returns the bin that a running time falls in. Bin 0 is the first second.
func binOf(seconds float64) int {
	_, exponent := math.Frexp(seconds)
	return min(max(exponent, 0), bins-1)
}

func binEnd(bin int) float64 { return float64(int(1) << bin) }

// priorHazard is the life table before any job is seen: log-normal about an hour, and very wide.
var priorHazard = func() (hazard [bins]float64) {
	const sigma = 2.5
	alive := 1.0
	for bin := range hazard {
		left := tail(math.Log(binEnd(bin)/float64(sched.UnknownLength)) / sigma)
		hazard[bin], alive = 1-left/alive, left
	}
	return hazard
}()

// tail is the chance that a standard normal variable exceeds z.
func tail(z float64) float64 { return math.Erfc(z/math.Sqrt2) / 2 }

func (l *lengths) observe(job *sched.Job, m *memory, ended bool) {
	if ended && job.Steps > 0 && job.Done > 0 {
		off := math.Log(job.Done / job.Steps)
		l.stated, l.squares = l.stated+1, l.squares+off*off
	}
	bin := binOf(job.Done * float64(m.unit))
	if bin <= m.survived && !ended {
		return
	}
	if l.byKind == nil {
		l.byKind = map[string]*lifeTable{}
	}
	if l.byKind[job.Kind] == nil {
		l.byKind[job.Kind] = &lifeTable{}
	}
	for _, table := range []*lifeTable{&l.all, l.byKind[job.Kind]} {
		for passed := m.survived; passed < bin; passed++ {
			table.entered[passed]++
		}
		if ended {
			table.entered[bin]++
			table.ended[bin]++
		}
	}
	m.survived = max(m.survived, bin)
}

// hazard draws a kind's few jobs toward all jobs, and those toward the prior.
func (l *lengths) hazard(kind *lifeTable, bin int) float64 {
	const priorJobs, pooledJobs = 5, 10 // how many jobs' evidence each counts as
	hazard := (l.all.ended[bin] + priorJobs*priorHazard[bin]) / (l.all.entered[bin] + priorJobs)
	if kind != nil {
		hazard = (kind.ended[bin] + pooledJobs*hazard) / (kind.entered[bin] + pooledJobs)
	}
	return hazard
}

// estimate returns the steps to treat a job as having left, and how many it can do before that is stale.
func (l *lengths) estimate(job *sched.Job, m *memory) (steps, trusted float64) {
	if job.Steps == 0 {
		return l.gittins(job, m)
	}
	// Stated lengths are believed until finished jobs show otherwise.
	sigma := math.Sqrt(l.squares / (l.stated + 1))
	if job.Done > job.Steps {
		const overrunSigma = 0.5
		sigma = max(sigma, overrunSigma)
	}
	const negligible = 0.01
	if sigma < negligible {
		return job.StepsLeft(), 0
	}
	// The mean of a log-normal length, given that it is more than what is done.
	z := math.Log(job.Done/job.Steps) / sigma
	if alive := tail(z); alive > 1e-9 {
		steps = job.Steps*math.Exp(sigma*sigma/2)*tail(z-sigma)/alive - job.Done
	}
	steps = max(steps, job.Done*sigma/4)
	return steps, steps
}

// gittins returns the inverse of the Gittins index: over every point at which the job could be given
// up, the least expected time spent for each completion.
func (l *lengths) gittins(job *sched.Job, m *memory) (steps, trusted float64) {
	unit, kind := float64(m.unit), l.byKind[job.Kind]
	age, startup := job.Done*unit, float64(job.Restart)
	if job.Current.Held() {
		startup = float64(job.Warmup)
	}
	least, quantum := math.Inf(1), 0.0
	alive, spent, from := 1.0, 0.0, age
	for bin := binOf(age); bin < bins && spent+startup < least; bin++ {
		end, hazard := max(binEnd(bin), from+1), l.hazard(kind, bin)
		if from > end/2 {
			// Ends are spread evenly over the bin, and part of it is past.
			left := 2 * (end - from) / end
			hazard = hazard * left / (1 - hazard*(1-left))
		}
		spent += alive * (end - from) * (1 - hazard/2)
		alive, from = alive*(1-hazard), end
		if perCompletion := (startup + spent) / (1 - alive); perCompletion < least {
			least, quantum = perCompletion, end-age
		}
	}
	return (least - startup) / unit, quantum / unit
}
