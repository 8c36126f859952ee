package supervisor

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

// longestReport has room for the shares and times of thousands of replicas.
const longestReport = 256 << 10

// News returns the reports past a cursor, and whether those are all that there are so far.
func (f Folder) News(cursor int64) (seen backend.Observation, all bool, err error) {
	seen.Wrote = f.wrote()
	seen.Reports, seen.Cursor, all, err = readReports(f.Path(reportsName), cursor)
	trimReports(f.Path(reportsName), cursor, seen.Cursor)
	return seen, all, err
}

// readReports returns the whole lines from an offset on, and the offset after them. It passes over any that
// are not valid reports. It stops after a bounded amount, so that one job cannot hold up the rest.
func readReports(path string, offset int64) (reports []job.Report, next int64, all bool, err error) {
	const mostAtOnce = 4 << 20
	file, size, err := openRegular(path)
	if file == nil {
		return nil, offset, err == nil, err
	}
	defer file.Close()
	if size <= offset {
		return nil, offset, true, nil
	}
	lines := bufio.NewReaderSize(io.NewSectionReader(file, offset, math.MaxInt64-offset), longestReport)
	for next = offset; next < offset+mostAtOnce; {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return reports, next, true, nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return nil, offset, false, err
		}
		next += int64(len(line))
		if report, ok := job.ParseReport(line); ok {
			reports = append(reports, report)
		}
	}
	return reports, next, false, nil
}

// openRegular returns no file if the path is missing, or is of another kind. It takes the size from the open
// file, since NFS may answer for a path from a cache.
func openRegular(path string) (file *os.File, size int64, err error) {
	if info, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		return nil, 0, nil
	}
	if file, err = os.Open(path); err != nil {
		return nil, 0, err
	}
	info, err := file.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, file.Close())
	}
	return file, info.Size(), nil
}

// keptReports is how much stays behind the cursor, whose stored copy may lag.
const keptReports = 16 << 20

// trimReports frees the space of old reports, now and then as the cursor moves on. Offsets stay as they are.
func trimReports(path string, from, to int64) {
	const every = 1 << 20
	if to <= keptReports || to/every == from/every {
		return
	}
	if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_ = dropStart(file, to-keptReports) // where it cannot be freed, it stays
		file.Close()
	}
}
