// Package reference lets tests and benchmarks find other people's measurements, which are not
// ours to ship, and the Python that has PyTorch.
package reference

import (
	"os"
	"path/filepath"
	"testing"
)

// Path returns a path under $MOTLEY_REFERENCE_DATA. It skips the test if that is not set.
func Path(tb testing.TB, parts ...string) string {
	tb.Helper()
	root := os.Getenv("MOTLEY_REFERENCE_DATA")
	if root == "" {
		tb.Skip("MOTLEY_REFERENCE_DATA is not set, so there is no reference data to test against")
	}
	return filepath.Join(append([]string{root}, parts...)...)
}

// Text returns the contents of a file under $MOTLEY_REFERENCE_DATA.
func Text(tb testing.TB, parts ...string) string {
	tb.Helper()
	text, err := os.ReadFile(Path(tb, parts...))
	if err != nil {
		tb.Fatal(err)
	}
	return string(text)
}

// Python returns $MOTLEY_PYTHON, which make sets. Without it the test is skipped, or in CI fails.
func Python(tb testing.TB) string {
	tb.Helper()
	python := os.Getenv("MOTLEY_PYTHON")
	if python == "" && os.Getenv("CI") == "true" {
		tb.Fatal("MOTLEY_PYTHON is not set; run the tests through make")
	}
	if python == "" {
		tb.Skip("MOTLEY_PYTHON is not set; run the tests through make")
	}
	return python
}
