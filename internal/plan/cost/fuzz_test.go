package cost

import (
	"encoding/json"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
)

func FuzzProfile(f *testing.F) {
	profile := (*Profile)(nil).Clone()
	profile.Speeds["T4"], profile.Links["T4"] = 0.5, Links{Inside: 1e10, Network: 1e9}
	seed, _ := json.Marshal(profile)
	f.Add(string(seed))
	f.Fuzz(func(t *testing.T, text string) {
		read, err := ReadProfile(input.NewFile("p", text))
		if err != nil {
			return
		}
		written, err := json.Marshal(read)
		if err == nil {
			_, err = ReadProfile(input.NewFile("p", string(written)))
		}
		if err != nil {
			t.Fatalf("a profile that was read cannot be written and read again: %v", err)
		}
	})
}
