package importer

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
)

func TestTheLayoutsOfNCCLTests(t *testing.T) {
	one, two := fixture(t, "nccl_one_node.txt"), fixture(t, "nccl_two_nodes.txt")
	replace := func(pattern, with string) string { return regexp.MustCompile(pattern).ReplaceAllString(two, with) }
	const (
		wantOne = "all_reduce 4/1 NVIDIA A100-SXM4-80GB 11 199.94;"
		wantTwo = "all_reduce 8/2 NVIDIA A100-SXM4-80GB 11 40.00;"
		row     = "size count type time algbw busbw\n1073741824 268435456 float %s 10737 100.00 %s 0 10737 100.00 %[2]s %s"
	)
	for text, want := range map[string]string{
		one + two:                          wantOne + wantTwo,
		replace(`(?m)^`, "[1,0]<stdout>:"): wantTwo,
		replace(`(?m)^#`, ""):              wantTwo,
		replace(` -1 `, ""):                wantTwo, // before there was a root column
		replace(`(\d)\.(\d)`, "$1,$2"):     wantTwo,
		replace(`\n( +8 )`, "\nn:1:1 [0] NCCL INFO 1 2 3\n$1"):                                    wantTwo,
		replace(`.*Rank.*\n`, ""):                                                                 "all_reduce 8/0  11 40.00;",
		replace(`.*node2.*\n`, ""):                                                                "all_reduce 8/0 NVIDIA A100-SXM4-80GB 11 40.00;",
		fmt.Sprintf(row, "none -1", "87.50", "0"):                                                 "all_gather 8/0  1 87.50;",
		fmt.Sprintf(row, "sum -1", "75.00", "0"):                                                  "reduce_scatter 4/0  1 75.00;",
		fmt.Sprintf(row, "none -1", "87.50", "N/A"):                                               "all_to_all 8/0  1 87.50;",
		fmt.Sprintf(row, "none 0", "100.00", "0"):                                                 "broadcast 0/0  1 100.00;",
		"# Collective test starting: sendrecv_perf\n" + fmt.Sprintf(row, "sum -1", "100.00", "0"): "sendrecv 0/0  1 100.00;",
	} {
		file := input.NewFile("f", text)
		runs, err := ReadBenchmarks(file)
		got := ""
		for _, b := range runs {
			got += fmt.Sprintf("%s %d/%d %s %d %.2f;", b.Collective, b.Ranks, b.Nodes, b.GPU, len(b.Timings), b.Timings[len(b.Timings)-1].Bus/1e9)
		}
		if err != nil || got != want || !IsBenchmark(file) {
			t.Errorf("%s\n got %s, %v\nwant %s", text, got, err, want)
		}
	}
	crashed, _, _ := strings.Cut(two, "(B)")
	if _, err := ReadBenchmarks(input.NewFile("f", crashed)); err == nil || !strings.Contains(err.Error(), "no rows of timings") {
		t.Errorf("got %v", err)
	}
}
