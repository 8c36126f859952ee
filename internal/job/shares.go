package job

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/units"
)

// Balancer watches one gang's replicas, and says when a slow one should get less of the batch.
type Balancer struct {
	shares []int
	// recent has each replica's time for one sample, in the latest reports with these shares.
	recent [][]float64
}

const (
	// A change must be borne out by this many reports, and cut the busiest replica's time by leastGain.
	reportsNeeded = 3
	leastGain     = 0.06
	// fewestSamples is what batch normalisation needs.
	fewestSamples = 2
)

// Observe takes in a step report, and returns new shares or nil. No share will be larger than most.
func (b *Balancer) Observe(report Report, most int) []int {
	if len(report.Shares) < 2 || len(report.Busy) != len(report.Shares) || slices.Min(report.Shares) < 1 || slices.Min(report.Busy) <= 0 {
		return nil
	}
	if !slices.Equal(report.Shares, b.shares) {
		b.shares, b.recent = report.Shares, nil
	}
	each, total := make([]float64, len(b.shares)), 0
	for i, share := range b.shares {
		each[i] = float64(report.Busy[i] / units.Seconds(share))
		total += share
	}
	b.recent = append(b.recent[max(0, len(b.recent)-reportsNeeded+1):], each)
	if len(b.recent) < reportsNeeded {
		return nil
	}
	shares := Divide(total, b.typical(), min(fewestSamples, slices.Min(b.shares)), max(most, slices.Max(b.shares)))
	for _, each := range b.recent {
		if longest(shares, each) > (1-leastGain)*longest(b.shares, each) {
			return nil
		}
	}
	b.recent = nil
	return shares
}

// typical returns each replica's median time for a sample.
func (b *Balancer) typical() []float64 {
	medians := make([]float64, len(b.shares))
	for i := range medians {
		var times []float64
		for _, each := range b.recent {
			times = append(times, each[i])
		}
		slices.Sort(times)
		medians[i] = times[len(times)/2]
	}
	return medians
}

func longest(shares []int, each []float64) (time float64) {
	for i, share := range shares {
		time = max(time, float64(share)*each[i])
	}
	return time
}

// Divide shares out work among workers that take these times for each piece, such that the last is done as soon as
// can be. Every worker gets from least to most pieces.
func Divide(total int, each []float64, least, most int) []int {
	shares := make([]int, len(each))
	fill := func(time float64) (given int) {
		for i := range shares {
			shares[i] = int(max(float64(least), min(float64(most), time/each[i])))
			given += shares[i]
		}
		return given
	}
	early, late := 0.0, float64(total)*slices.Max(each)
	for range 100 {
		if middle := (early + late) / 2; fill(middle) <= total {
			early = middle
		} else {
			late = middle
		}
	}
	for left := total - fill(early); left > 0; left-- {
		next := -1
		for i := range shares {
			if shares[i] < most && (next < 0 || float64(shares[i]+1)*each[i] < float64(shares[next]+1)*each[next]) {
				next = i
			}
		}
		shares[next]++
	}
	return shares
}
