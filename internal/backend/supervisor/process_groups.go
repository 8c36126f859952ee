//go:build !linux && !darwin

package supervisor

// Processes cannot be listed here, so their groups are all there is.
func listProcesses() []*process { return nil }
func (*process) describe()      {}
