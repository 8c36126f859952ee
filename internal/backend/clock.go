package backend

import (
	"time"

	"github.com/motley-scheduler/motley/internal/units"
)

// Now is the wall clock, in the form that records and backends share, so that times outlast a process.
func Now() units.Seconds { return Unix(time.Now()) }

// Unix returns a time in seconds from the epoch.
func Unix(t time.Time) units.Seconds { return units.Seconds(t.UnixMicro()) / 1e6 }
