// Package schedtest builds small states, so that a test says only what matters to it.
package schedtest

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Cluster makes a node of each "type:gpus". Nodes are named n0, n1 and so on.
func Cluster(nodes ...string) *cluster.Cluster {
	c := &cluster.Cluster{}
	for i, node := range nodes {
		kind, gpus, _ := strings.Cut(node, ":")
		c.Add(fmt.Sprint("n", i), cluster.GPU{Name: kind}, number(gpus), 0)
	}
	return c
}

// Menu makes an option with the plan "dp" of each "type:layout=step", such as "a:4+4=0.5".
func Menu(c *cluster.Cluster, options ...string) *sched.Menu {
	parsed := make([]sched.Option, len(options))
	for i, option := range options {
		kind, rest, _ := strings.Cut(option, ":")
		layout, step, _ := strings.Cut(rest, "=")
		seconds, err := strconv.ParseFloat(step, 64)
		if err != nil {
			panic(err)
		}
		parsed[i] = sched.Option{Type: c.TypeNamed(kind), Plan: "dp", Step: units.Seconds(seconds)}
		for gpus := range strings.SplitSeq(layout, "+") {
			parsed[i].Layout = append(parsed[i].Layout, number(gpus))
		}
	}
	return sched.NewMenu(parsed)
}

// On makes an allocation with the plan "dp" from pairs of node and GPUs.
func On(nodeAndGPUs ...int) sched.Allocation {
	a := sched.Allocation{Plan: "dp"}
	for i := 0; i < len(nodeAndGPUs); i += 2 {
		a.Shares = append(a.Shares, sched.Share{Node: nodeAndGPUs[i], GPUs: nodeAndGPUs[i+1]})
	}
	return a
}

// Summary gives each job's GPUs and reason, as in "a=2(yielded b) b=2(fastest)".
func Summary(state *sched.State, decision sched.Decision) string {
	parts := make([]string, len(decision.Assignments))
	for i, a := range decision.Assignments {
		reason := string(a.Reason.Cause)
		if a.Reason.Rival != "" {
			reason += " " + a.Reason.Rival
		}
		parts[i] = fmt.Sprintf("%s=%d(%s)", state.Jobs[i].Name, a.GPUs(), reason)
	}
	return strings.Join(parts, " ")
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		panic(err)
	}
	return n
}
