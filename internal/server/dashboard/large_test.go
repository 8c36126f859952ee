package dashboard_test

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
)

// largeCluster has 500 nodes, and jobs that wait because the nodes of their type are drained.
func largeCluster(t testing.TB, jobs int) *browser {
	needChromium(t)
	s := newService(t, "research,1500\nproduct,900", nodes{"h", "h100", 120, 8}, nodes{"a", "a100", 374, 8}, nodes{"t", "t4", 6, 1})
	for i := range 6 {
		s.drain(fmt.Sprint("t-", i), "to be retired")
	}
	s.drain("h-17", "replacing a fan")
	s.submit("research", "pretrain", "gpus: 12\ngpu_types: h100\nqueue: research\n"+training(100000, 20))
	for i := range jobs {
		s.submit("product", fmt.Sprint("sweep-", i), "gpu_types: t4\nqueue: product\ncommand: 'true'")
	}
	b := newBrowser(t, s.url)
	b.do(chromedp.Navigate(s.dashboard()))
	return b
}

func TestALargeClusterIsShownInBrief(t *testing.T) {
	t.Parallel()
	b := largeCluster(t, 12)
	b.expect(`all(".square").length === 494 && all(".square.out").length === 1 && all(%s).length === 10`, queued)
	b.sees(`[data-key="Queued"] header`, "All 12")
	b.sees(".nodes .note", "replacing a fan")
	b.looksRight("large")
	b.click(`nav a[href="#/nodes"]`)
	b.sees(".pager", "1–50 of 500")
	b.looksRight("large-nodes")
	b.click(".pager a:last-child")
	b.expect(`text("tbody .name") === "h-50" && scrollY === 0`)
	b.do(chromedp.SendKeys(chromedp.CSS("input"), "pretrain"))
	b.expect(`all("tbody tr").length === 2 && all(".holder").length === 2`)
}

// BenchmarkPages is the time from following a link to seeing its page, with 500 nodes and 10,000 queued jobs.
func BenchmarkPages(bench *testing.B) {
	b := largeCluster(bench, 10_000)
	for _, page := range []struct{ name, address, shows string }{
		{"overview", "#/", ".square"}, {"nodes", "#/nodes", ".pager"}, {"jobs", "#/jobs", ".pager"},
		{"search", "#/jobs?name=sweep-9999", "tbody tr"}, {"job", "#/jobs/1", ".chart"},
	} {
		bench.Run(page.name, func(bench *testing.B) {
			for bench.Loop() {
				bench.StopTimer()
				b.visit("#/nodes?find=none", "main[data-key=nodes] .empty")
				bench.StartTimer()
				b.visit(page.address, page.shows)
			}
		})
	}
}

// visit returns once the browser has drawn something that only the new page has.
func (b *browser) visit(address, selector string) {
	b.run(`location.hash = %s; new Promise(function look(done) { requestAnimationFrame(() => (one(%s) ? setTimeout(done) : look(done))) })`, address, selector)
}
