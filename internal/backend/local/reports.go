package local

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/motley-scheduler/motley/internal/job"
)

// longestReport has room for the shares and times of thousands of replicas.
const longestReport = 256 << 10

// reportReader follows a gang's reports as the workers append them.
type reportReader struct {
	offset  int64
	crashes []job.Report // in the order reported
}

// read returns the whole lines added since the last call. It passes over any that are not valid reports.
func (r *reportReader) read(path string) ([]job.Report, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(r.offset, io.SeekStart); err != nil {
		return nil, err
	}
	var reports []job.Report
	for lines := bufio.NewReaderSize(file, longestReport); ; {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return reports, nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return reports, err
		}
		r.offset += int64(len(line))
		var report job.Report
		if json.Unmarshal(line, &report) != nil || !report.Valid() {
			continue
		}
		if report.Event == job.Crashed {
			r.crashes = append(r.crashes, report)
		}
		reports = append(reports, report)
	}
}
