package shard

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
)

func FuzzGraph(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := ReadGraph(input.NewFile("g", text)); err != nil && !strings.HasPrefix(err.Error(), "g:") {
			t.Fatalf("the refusal names no file: %v", err)
		}
	})
}
