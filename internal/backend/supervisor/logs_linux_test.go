package supervisor

import (
	"os"
	"syscall"
	"testing"
)

func TestALogHasRoomInHandWhileItsWorkerRuns(t *testing.T) {
	trial := newTrial(t, 1, "head -c 300000 /dev/zero; touch up; exec sleep 600")
	probe := must(os.Create(trial.dir + "/probe"))
	defer probe.Close()
	if err := reserve(probe, 0, 1); err != nil {
		t.Skip(err)
	}
	room := func() int64 {
		info := must(os.Stat(trial.Order.Folder.logPath(0)))
		return info.Sys().(*syscall.Stat_t).Blocks*512 - info.Size()
	}
	trial.start().awaitUp()
	trial.until("the log has room", func() bool { return room() >= logRoom/2 })
	trial.stop()
	trial.exit()
	if left, size := room(), len(trial.log()); left >= logRoom/2 || size != 300000 {
		t.Errorf("the log ended with %d bytes, and room for %d more", size, left)
	}
}
