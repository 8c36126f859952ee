package sched_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/sched"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
)

func TestCheckRefusesEachKindOfIllegalDecision(t *testing.T) {
	c := Cluster("a:4", "a:4", "b:4")
	menu := Menu(c, "a:2=1", "a:4=1", "a:2+2=1", "b:2+2=3")
	state := &sched.State{Cluster: c, Jobs: []sched.Job{{Name: "fixed", Menu: menu, Current: On(0, 2)}, {Name: "free", Menu: menu, Resumable: true}}}
	for _, test := range []struct {
		fixed, free sched.Allocation
		want        string
	}{
		{On(0, 2), On(1, 4), ""},
		{On(0, 2), On(1, 2, 2, 2), ""},
		{On(), On(), "cannot resume"},
		{On(1, 2), On(), "cannot resume"},
		{On(0, 4), On(), "cannot resume"},
		{On(0, 2), On(0, 4), `node "n0" has 4 GPUs but 6`},
		{On(0, 2), On(1, 3), "has no option"},
		{On(0, 2), On(2, 4), "has no option"},
		{On(0, 2), On(0, -2, 1, 4), "has no option"},
		{On(0, 2), sched.Allocation{Plan: "other", Shares: On(1, 4).Shares}, "has no option"},
		{On(0, 2), On(1, 2, 1, 2), "repeated"},
		{On(0, 2), On(7, 2), "unknown"},
	} {
		why := sched.Reason{Cause: sched.Requested}
		err := sched.Check(state, sched.Decision{Assignments: []sched.Assignment{{Allocation: test.fixed, Reason: why}, {Allocation: test.free, Reason: why}}})
		if (err == nil) != (test.want == "") || !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%v and %v: got %v, want %q", test.fixed, test.free, err, test.want)
		}
	}
	if sched.Check(state, sched.Decision{Assignments: []sched.Assignment{{Allocation: On(0, 2)}, {}}}) == nil || sched.Check(state, sched.Decision{}) == nil {
		t.Error("a decision without reasons, or without jobs, was accepted")
	}
}

func TestAMixedGangRunsAtItsSlowestType(t *testing.T) {
	c := Cluster("a:4", "b:4")
	if step, ok := Menu(c, "a:2+2=1", "b:2+2=3").Step(c, On(0, 2, 1, 2)); !ok || step != 3 {
		t.Errorf("got %v, %v", step, ok)
	}
}

func placeable(layout, free []int) bool {
	if len(layout) == 0 {
		return true
	}
	for i := range free {
		if free[i] >= layout[0] && placeable(layout[1:], slices.Delete(slices.Clone(free), i, i+1)) {
			return true
		}
	}
	return false
}

func TestPlacementSucceedsExactlyWhenBruteForceDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		free, c := rapid.SliceOfN(rapid.IntRange(1, 8), 1, 6).Draw(t, "nodes"), &cluster.Cluster{}
		for _, gpus := range free {
			c.Add("", cluster.GPU{}, gpus, 0)
		}
		ledger := sched.NewLedger(c)
		var held []sched.Allocation
		book := func(a sched.Allocation, sign int) {
			for _, share := range a.Shares {
				free[share.Node] += sign * share.GPUs
			}
		}
		for range 10 {
			if len(held) > 0 && rapid.Bool().Draw(t, "release") {
				ledger.Release(held[0])
				book(held[0], 1)
				held = held[1:]
			}
			layout := cluster.Layout(rapid.SliceOfN(rapid.IntRange(1, 4), 1, 4).Draw(t, "layout"))
			layout.Sort()
			got, ok := ledger.Find(&sched.Option{Layout: layout})
			if ok != placeable(layout, free) {
				t.Fatalf("%v on %v: found is %v", layout, free, ok)
			}
			if ok {
				ledger.Take(got)
				book(got, -1)
				held = append(held, got)
				if slices.Min(free) < 0 || !slices.Equal(got.Layout(), layout) || ledger.Free(0) != cluster.Layout(free).GPUs() {
					t.Fatalf("%v was placed as %v, leaving %v", layout, got, free)
				}
			}
		}
	})
}

func TestPlacementKeepsWholeNodesFree(t *testing.T) {
	c := Cluster("a:8", "a:8")
	ledger := sched.NewLedger(c)
	ledger.Take(On(1, 5))
	if got, _ := ledger.Find(&Menu(c, "a:2=1").Options[0]); !got.Equal(On(1, 2)) {
		t.Errorf("got %v", got)
	}
}

func TestAQuotaCountsInTheTypeOfThatNameBeforeAnyVariant(t *testing.T) {
	c := Cluster("a100-40gb:4", "a100:4", "v100-32gb:4")
	for name, kind := range map[string]int{"a100-40gb": 0, "a100": 1, "v100": 2} {
		q, err := sched.ReadQuotas(input.NewFile("queues.csv", "queue,gpus,gpu_type\nvision,4,"+name), c)
		if err != nil || q.Queues[0].Quota != 4*q.Worth[kind] {
			t.Errorf("%s: got %+v, %v", name, q, err)
		}
	}
}
