// Motley-controller is Motley's service for Kubernetes. It alone links Kubernetes's libraries.
package main

import (
	"os"

	"github.com/motley-scheduler/motley/internal/cli"
	"github.com/motley-scheduler/motley/internal/kube"
)

func main() { os.Exit(cli.ControllerMain(&kube.Controller{}, os.Args[1:])) }
