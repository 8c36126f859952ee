package supervisor

import (
	"fmt"
	"io"
	"os"

	"github.com/motley-scheduler/motley/internal/job"
)

// A script without the Python package starts from the beginning in silence if its checkpoints have gone,
// so the supervisor looks at their folder for it.

func (o *Order) hasCheckpointFiles() bool {
	folder, err := os.Open(o.Env["MOTLEY_CHECKPOINTS"])
	if err != nil {
		return false
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(1) // the script could not read them either
	return len(names) > 0
}

// warnOfEmptiedFolder tells the log and the scheduler. It must come before the workers, which may write there.
func (o *Order) warnOfEmptiedFolder(log io.Writer) {
	if !o.ExpectsFiles || o.hasCheckpointFiles() {
		return
	}
	fmt.Fprintf(log, "motley: the files that an earlier start saved in %s have gone\n", o.Env["MOTLEY_CHECKPOINTS"])
	warning := job.Report{Version: job.ProtocolVersion, Event: job.Warned, Cause: job.FolderEmptied}
	_ = o.Folder.WriteSlip(reportsName, os.O_APPEND, warning) // the log has it too
}
