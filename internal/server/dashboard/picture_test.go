package dashboard_test

import (
	"flag"
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
)

var screenshot = flag.String("screenshot", "", "write the README's picture to this file")

// The GPUs are emulated, and the jobs report made-up figures. The README's caption says so.
func TestScreenshot(t *testing.T) {
	if *screenshot == "" {
		t.Skip("make screenshot runs this")
	}
	s := newService(t, "research,36\nproduct,10\nevals,6", nodes{"h100", "h100", 2, 8}, nodes{"a100", "a100-80gb", 3, 8}, nodes{"l40s", "l40s", 3, 4})
	b := newBrowser(t, s.url)
	b.do(chromedp.Navigate(s.signInLink(s.token("operator"))))
	s.drain("l40s-2", "replacing a fan")
	for _, j := range []struct {
		team, name, gpus, kind string
		done, steps            int
		alone                  float64
		starts                 bool
	}{
		{"research", "llama-pretrain", "16", "h100", 26000, 60000, 21, true},
		{"research", "moe-ablation", "16", "a100-80gb", 7100, 9000, 9, true},
		{"product", "support-finetune", "8", "a100-80gb", 900, 4000, 6, true},
		{"evals", "reward-model", "2", "l40s", 3200, 5000, 4, true},
		{"research", "long-context", "8", "a100-80gb", 0, 90000, 9, false},
		{"product", "speech-adapter", "8", "l40s", 0, 20000, 3, false},
	} {
		s.submit(j.team, j.name, fmt.Sprintf("resumable: %t\ngpus: %s\ngpu_types: %s\nqueue: %s\nsteps: %d\nenv: {FIRST_STEP: '%d'}\n%s",
			j.kind == "h100", j.gpus, j.kind, j.team, j.steps, j.done, training(j.steps, j.alone)))
		if j.starts {
			b.expect(`all(%s).some((row) => row.querySelector("a").text === %s && row.textContent.includes("a step"))`, running, j.name)
		}
	}
	b.expect(`all(%s + " .predicted").length === 4 && !text(%s).includes("a guess")`, queued, `[data-key="Running"]`)
	b.resize(1280, 600)
	write(*screenshot, string(must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100)))))
}
