// Motley plans, schedules and runs deep-learning training on mixed GPUs.
package main

import (
	"os"

	"github.com/motley-scheduler/motley/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
