package importer

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

// Benchmark is one run of nccl-tests.
type Benchmark struct {
	Line       int
	Collective string // such as all_reduce; empty if the output does not tell
	Ranks      int    // zero if the output does not tell
	Nodes      int    // zero if it lists no devices
	GPU        string // the devices' name, if it lists them and they are alike
	Timings    []Timing
}

// Timing is one message size, out of place.
type Timing struct {
	Bytes, Seconds float64
	Bus            float64 // bytes a second that each link carried
}

// Lines may start with what mpirun, srun or kubectl put there.
var (
	ncclRow        = regexp.MustCompile(`(?i)(?:^|[\s:])(\d+)\s+(\d+)\s+(u?int\d+|half|float|double|bfloat16|f8e\dm\d|fp8_?e\dm\d)\s+(?:([a-z]+)\s+)?(-?\d.*)`)
	ncclGPU        = regexp.MustCompile(`(?i)\bRank\s+(\d+)\s.*\bPid\s+\d+\s+on\s+(\S+)\s+device\s+\d+\s+\[[^\]]*\]\s*(.*\S)`)
	ncclRun        = regexp.MustCompile(`(?i)\b(all_reduce|all_gather|reduce_scatter|alltoall|broadcast|reduce|sendrecv|scatter|gather|hypercube)_perf`)
	hasNCCLHeading = matching(`(?i)\balgbw\s+busbw\b|\bnThread \d+ nGpus \d+|Avg bus bandwidth`)
)

// IsBenchmark reports whether a file, or the start of a stream, is the output of nccl-tests.
func IsBenchmark(file *input.File) bool { return hasNCCLHeading(startOf(file)) }

// benchmarkReader gathers a run as its lines go by.
type benchmarkReader struct {
	Benchmark
	hostOf    map[string]string // by rank
	gpus      []string
	last      ncclRowFacts
	completed []Benchmark
}

// ncclRowFacts is what a row tells of the collective, for output that does not name it.
type ncclRowFacts struct {
	reduces, rooted, unchecked bool
	busFactor                  float64 // busbw over algbw
	precision                  float64 // of busFactor, whose figures are printed to two places
}

// ReadBenchmarks reads the output of one run of nccl-tests, or of several in a row.
func ReadBenchmarks(file *input.File) ([]Benchmark, error) {
	if err := file.Whole(input.TableLimit); err != nil {
		return nil, err
	}
	r := benchmarkReader{hostOf: map[string]string{}}
	number := 0
	for line := range strings.Lines(file.Text()) { // a prompt's line may name the collective
		number++
		if len(line) > 4096 {
			continue
		}
		if found := ncclRow.FindStringSubmatch(line); found != nil {
			r.row(number, found)
		} else if found := ncclGPU.FindStringSubmatch(line); found != nil {
			r.finish()
			r.hostOf[found[1]] = found[2]
			if len(r.gpus) < 2 && !slices.Contains(r.gpus, found[3]) {
				r.gpus = append(r.gpus, found[3])
			}
		} else if found := ncclRun.FindStringSubmatch(line); found != nil && !strings.Contains(line, "concluded") {
			r.finish()
			r.Collective = strings.Replace(strings.ToLower(found[1]), "alltoall", "all_to_all", 1)
		} else if strings.Contains(line, "algbw") {
			r.finish()
		}
	}
	r.finish()
	if len(r.completed) == 0 {
		file.Refuse(0, "this output of nccl-tests has no rows of timings", "run it to its end, as in: all_reduce_perf -b 8 -e 8G -f 2 -g 8")
	}
	return r.completed, file.Err()
}

// row reads a timing. Versions differ in the columns before the time, so that is the one which agrees with the bandwidth after it.
func (r *benchmarkReader) row(number int, found []string) {
	bytes, _ := strconv.ParseFloat(found[1], 64) // digits
	cells := strings.Fields(strings.ReplaceAll(found[5], ",", "."))
	for at := 0; at <= 1 && at+3 <= len(cells); at++ {
		var micros, algorithm, bus float64
		for i, into := range []*float64{&micros, &algorithm, &bus} {
			*into, _ = strconv.ParseFloat(cells[at+i], 64) // what is not a number fails the test below
		}
		if agrees := math.Abs(bytes/micros/1e3-algorithm) <= 0.01+0.02*algorithm; !agrees || micros < 0.01 || !(bytes > 0 && bytes < 1e15 && micros < 1e12 && bus >= 0 && bus < 1e9) {
			continue
		}
		if len(r.Timings) == 0 {
			r.Line = number
		}
		r.Timings = append(r.Timings, Timing{bytes, micros / 1e6, bus * 1e9})
		if precision := 0.015 / algorithm; algorithm > 0 && (r.last.precision == 0 || precision < r.last.precision) {
			r.last = ncclRowFacts{
				reduces: found[4] != "" && !strings.EqualFold(found[4], "none"), rooted: at == 1 && cells[0] != "-1",
				unchecked: len(cells) >= at+8 && cells[at+3] != "N/A" && cells[at+7] == "N/A", busFactor: bus / algorithm, precision: precision,
			}
		}
		return
	}
}

// finish ends a run, if one has rows.
func (r *benchmarkReader) finish() {
	if len(r.Timings) == 0 {
		return
	}
	hosts := map[string]bool{}
	for _, host := range r.hostOf {
		hosts[host] = true
	}
	r.Ranks, r.Nodes = len(r.hostOf), len(hosts)
	if len(r.gpus) == 1 {
		r.GPU = r.gpus[0]
	}
	if r.Collective == "" {
		r.Collective = r.last.collective(r.Ranks)
	}
	if ranks := r.last.ranks(r.Collective); ranks > r.Ranks { // the list of devices may have been cut short
		r.Ranks, r.Nodes = ranks, 0
	}
	*r = benchmarkReader{hostOf: map[string]string{}, completed: append(r.completed, r.Benchmark)}
}

// collective goes by busbw over algbw, which is 2(n-1)/n for an all-reduce, and (n-1)/n where each rank has a part.
func (f ncclRowFacts) collective(ranks int) string {
	const margin = 0.002
	switch even := math.Abs(f.busFactor-1) < max(margin, f.precision); {
	case f.busFactor == 0:
		return ""
	case f.rooted && even && !f.reduces:
		return "broadcast"
	case f.rooted || even && (!f.reduces || f.unchecked || ranks > 2):
		return ""
	case even || f.busFactor > 1:
		return "all_reduce"
	case f.reduces:
		return "reduce_scatter"
	case f.unchecked: // it has no in-place form
		return "all_to_all"
	}
	return "all_gather"
}

// ranks returns zero where the printed figures are too coarse to tell.
func (f ncclRowFacts) ranks(collective string) int {
	laps := map[string]float64{"all_reduce": 2, "all_gather": 1, "reduce_scatter": 1, "all_to_all": 1}[collective]
	n := laps / (laps - f.busFactor)
	if precise := n >= 1.5 && n*n*f.precision/laps < 0.5; !precise || f.precision == 0 {
		return 0
	}
	return int(math.Round(n))
}
