package units

import "testing"

func TestQuantitiesPrintInAFittingUnit(t *testing.T) {
	for want, got := range map[string]string{
		"0 s": Seconds(0).String(), "46.8 ms": Seconds(0.04681).String(), "90 s": Seconds(90).String(),
		"2.50 min": Seconds(150).String(), "3 h": Seconds(10800).String(), "11.6 days": Seconds(1e6).String(),
		"1.5 GiB": (1.5 * GiB).String(), "8 MiB": Bytes(8 << 20).String(), "8.03B": Count(8030261248), "2 jobs": Plural(2, "job"),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
