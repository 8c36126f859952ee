package supervisor

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/units"
)

func (f Folder) logPath(rank int) string { return f.Path(fmt.Sprintf("worker-%d.log", rank)) }

// Log reads a worker's output as backend.Files does. limit is the order's LogLimit.
func (f Folder) Log(rank int, offset int64, most int, limit int64) (text []byte, start int64, err error) {
	file, size, err := openRegular(f.logPath(rank))
	if file == nil {
		return nil, max(0, offset), err
	}
	defer file.Close()
	if offset < 0 {
		offset = max(0, size+offset)
	}
	if limit > 0 {
		offset = max(offset, size-limit)
	}
	// What was dropped reads as zeros.
	for buffer := make([]byte, max(0, min(int64(most), size-offset))); ; {
		n, err := file.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, 0, err
		}
		text = bytes.TrimLeft(buffer[:n], "\x00")
		offset += int64(n - len(text))
		if len(text) > 0 || n == 0 {
			return text, offset, nil
		}
	}
}

// wrote returns when any worker last added to its log, or 0 if none has a log yet.
func (f Folder) wrote() (wrote units.Seconds) {
	const justNow units.Seconds = 1
	// The other logs matter only while those before them are quiet.
	for rank := 0; backend.Now()-wrote > justNow; rank++ {
		log, err := os.Stat(f.logPath(rank))
		if err != nil {
			break
		}
		wrote = max(wrote, backend.Unix(log.ModTime()))
	}
	return wrote
}

// TailBytes is as much of a log as Tail needs.
const TailBytes = 4096

// Tail returns the last lines of a log.
func Tail(text []byte) string {
	const mostLines = 15
	lines := bytes.Split(bytes.TrimRight(text, "\n"), []byte("\n"))
	return string(bytes.Join(lines[max(0, len(lines)-mostLines):], []byte("\n")))
}

// logRoom is kept allocated past the end of each log. Without it, a script's next print would end it as soon as the disk was full.
const logRoom = 256 << 10

// reserveLogRoom renews the room of each log that has used half of it.
func (s *supervisor) reserveLogRoom() {
	for rank, log := range s.logs {
		info, err := log.Stat()
		if err != nil || !info.Mode().IsRegular() || s.reserved[rank]-info.Size() > logRoom/2 {
			continue
		}
		s.reserved[rank] = info.Size() + logRoom
		_ = reserve(log, info.Size(), logRoom) // not every file system can
	}
}

// closeLogs gives back the room that they did not use.
func (s *supervisor) closeLogs() {
	for rank, log := range s.logs {
		if info, err := log.Stat(); err == nil && s.reserved[rank] > 0 {
			_ = log.Truncate(info.Size()) // at worst the room stays taken
		}
		log.Close()
	}
}

// trimLogs frees the space of old output. Offsets stay as they are, so neither a worker nor a reader notices.
func (s *supervisor) trimLogs() {
	for rank := s.FirstRank(s.part.Index); rank < s.FirstRank(s.part.Index+1) && s.LogLimit > 0; rank++ {
		path := s.Folder.logPath(rank)
		info, err := os.Stat(path)
		if err != nil || info.Size()-s.dropped[rank] <= s.LogLimit+s.LogLimit/8 {
			continue
		}
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			continue
		}
		s.dropped[rank] = info.Size() - s.LogLimit
		if dropStart(file, s.dropped[rank]) != nil {
			// Where a part cannot be freed, all of it goes.
			_, _ = file.Truncate(0), file.Truncate(info.Size())
			s.dropped[rank] = info.Size()
		}
		file.Close()
	}
}
