package pod

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"os"
	"sync"
)

// A pod has one log for all its workers. Each line starts with its worker's rank, and then with one of these.
const (
	wholeLine = ' '
	partLine  = '+' // the worker wrote no line feed here
	// countLine gives the bytes that the worker has written so far, so that offsets outlast the kubelet's rotation of the log.
	countLine = '='
)

const (
	rankPrefix  = "[%d]"
	longestLine = 16 << 10
	countEvery  = 256 << 10
	tailBytes   = 1 << 10
)

type log struct {
	copying sync.WaitGroup
	mutex   sync.Mutex
	out     io.Writer
	written map[int]int64 // by rank
	tails   map[int][]byte
	// uncounted is the bytes of all ranks since the last counts.
	uncounted int
}

func newLog(out io.Writer) *log {
	return &log{out: out, written: map[int]int64{}, tails: map[int][]byte{}}
}

// open returns what a worker is to write to.
func (l *log) open(rank int) (*os.File, error) {
	from, to, err := os.Pipe()
	if err == nil {
		l.copying.Go(func() {
			defer from.Close()
			l.copy(rank, from)
		})
	}
	return to, err
}

func (l *log) copy(rank int, from io.Reader) {
	lines := bufio.NewScanner(from)
	lines.Split(func(data []byte, ended bool) (int, []byte, error) {
		// A progress bar ends its lines with returns alone.
		if end := bytes.IndexAny(data, "\n\r"); end >= 0 && end < longestLine {
			return end + 1, data[:end+1], nil
		}
		if end := min(len(data), longestLine); end == longestLine || ended && end > 0 {
			return end, data[:end], nil
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		l.write(rank, lines.Bytes())
	}
}

func (l *log) write(rank int, line []byte) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	kind := partLine
	text, whole := bytes.CutSuffix(line, []byte("\n"))
	if whole {
		kind = wholeLine
	}
	fmt.Fprintf(l.out, rankPrefix+"%c%s\n", rank, kind, text)
	l.written[rank] += int64(len(line))
	l.tails[rank] = append(l.tails[rank], line...)
	l.tails[rank] = l.tails[rank][max(0, len(l.tails[rank])-tailBytes):]
	l.uncounted += len(line)
	if l.uncounted >= countEvery {
		for rank, written := range l.written {
			fmt.Fprintf(l.out, rankPrefix+"%c%d bytes so far\n", rank, countLine, written)
		}
		l.uncounted = 0
	}
}

// ReadLog picks one worker's output from what is left of a pod's log. The rest is as for backend.Files.
func ReadLog(from io.Reader, rank int, offset int64, most int) (text []byte, start int64, err error) {
	prefix, lines := fmt.Appendf(nil, rankPrefix, rank), bufio.NewReader(from)
	for {
		// A last line without its end is still being written.
		line, err := lines.ReadBytes('\n')
		if err == io.EOF {
			break
		} else if err != nil {
			return nil, 0, err
		}
		line, own := bytes.CutPrefix(line, prefix)
		switch {
		case !own:
		case line[0] == wholeLine:
			text = append(text, line[1:]...)
		case line[0] == partLine:
			text = append(text, line[1:len(line)-1]...)
		case line[0] == countLine:
			var written int64
			if _, err := fmt.Sscanf(string(line[1:]), "%d", &written); err == nil {
				start = max(0, written-int64(len(text)))
			}
		}
	}
	if offset < 0 {
		offset += start + int64(len(text))
	}
	offset = max(offset, start)
	text = text[min(offset-start, int64(len(text))):]
	return text[:min(len(text), most)], offset, nil
}
