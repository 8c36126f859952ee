// Package pod is what runs inside a job's pods, and the formats that it shares with the controller.
// It is copied into every pod, so it links no Kubernetes library.
package pod

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/units"
)

// The files in the folder that a pod is given.
const (
	OrderName   = "order.json"
	ProgramName = "program.json.gz"
	WordName    = "word.json"
)

// Order is the same for all pods of a gang. It holds the workers' token.
type Order struct {
	supervisor.Order
	Fence   *Fence `json:"fence,omitempty"`
	Outcome string `json:"outcome"` // the path of the termination message
}

// Word is what the controller has to say to a pod that exists. The kubelet copies it from an annotation to a file.
type Word struct {
	// Begin is set once all pods of the gang are up.
	Begin bool  `json:"begin,omitempty"`
	Stop  *Stop `json:"stop,omitempty"`
}

// Stop has the workers save and exit.
type Stop struct {
	Asked units.Seconds `json:"asked_s"`
	Grace units.Seconds `json:"grace_s"`
}

// Outcome is a pod's termination message.
type Outcome struct {
	supervisor.Outcome
	// Tail is the end of the output of the worker that failed first.
	Tail string `json:"tail,omitempty"`
}

const pollEvery = 100 * time.Millisecond

// Main runs "install PATH", which copies this program, or "run FOLDER PART". It returns the exit status.
func Main(args []string) int {
	err := errors.New("only motley-controller starts this, as install PATH or run FOLDER PART")
	switch {
	case len(args) == 2 && args[0] == "install":
		err = install(args[1])
	case len(args) == 3 && args[0] == "run":
		var part int
		if part, err = strconv.Atoi(args[2]); err == nil {
			err = run(args[1], part)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "motley-pod:", err)
		return 1
	}
	return 0
}

func install(path string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	return os.WriteFile(path, program, 0o755) // the job's container may run as another user
}

func run(given string, part int) error {
	var order Order
	if err := readJSON(filepath.Join(given, OrderName), &order); err != nil {
		return err
	}
	for !readWord(given).Begin {
		time.Sleep(pollEvery)
	}
	log := newLog(os.Stdout)
	outcome, err := supervise(given, order, supervisor.Part{Index: part, Output: log.open})
	log.wait()
	if err != nil {
		failure := supervisor.Failure{Rank: order.FirstRank(part), How: "could not start: " + err.Error()}
		outcome = supervisor.Outcome{Version: order.Version, Failures: []supervisor.Failure{failure}, Ending: backend.Now(), Ended: backend.Now()}
	}
	if err := os.WriteFile(order.Outcome, brief(outcome, log.tails), 0o600); err != nil || len(outcome.Failures) == 0 {
		return err
	}
	return fmt.Errorf("worker %d %s", outcome.Failures[0].Rank, outcome.Failures[0].How)
}

func supervise(given string, order Order, part supervisor.Part) (supervisor.Outcome, error) {
	program, err := readProgram(filepath.Join(given, ProgramName))
	if err == nil {
		order.Workdir, err = filepath.Abs(order.Workdir)
	}
	if err == nil {
		err = order.Prepare(program)
	}
	if err != nil {
		return supervisor.Outcome{}, err
	}
	if order.Fence != nil {
		leave, err := order.Fence.enter(part.Index, func() { _ = order.Folder.Stop(0) }) // its room was set aside
		if err != nil {
			return supervisor.Outcome{}, err
		}
		defer leave()
	}
	go relayStops(given, order.Folder)
	return supervisor.Run(order.Order, part)
}

func relayStops(given string, folder supervisor.Folder) {
	for relayed := (Stop{}); ; time.Sleep(pollEvery) {
		if stop := readWord(given).Stop; stop != nil && *stop != relayed && folder.Stop(stop.Grace) == nil {
			relayed = *stop
		}
	}
}

func readWord(given string) (word Word) {
	_ = readJSON(filepath.Join(given, WordName), &word) // the next look tries again
	return word
}

func readJSON(path string, value any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

// readProgram returns nil for a gang that runs none.
func readProgram(path string) ([]byte, error) {
	packed, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

// brief fits an outcome into a termination message, which the kubelet cuts at 12 KiB over all of a pod's containers.
func brief(outcome supervisor.Outcome, tails map[int][]byte) []byte {
	const mostBytes, longestHow = 2048, 200
	message := Outcome{Outcome: outcome}
	for i, failure := range outcome.Failures {
		message.Failures[i].How = failure.How[:min(len(failure.How), longestHow)]
		if i == 0 {
			message.Tail = supervisor.Tail(tails[failure.Rank])
		}
	}
	for {
		text, _ := json.Marshal(message) // plain fields cannot fail
		switch {
		case len(text) <= mostBytes:
			return text
		case len(message.Failures) > 1:
			message.Failures = message.Failures[:len(message.Failures)-1]
		default:
			message.Tail = message.Tail[(len(message.Tail)+1)/2:]
		}
	}
}
