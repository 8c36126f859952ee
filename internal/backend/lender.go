package backend

import "github.com/motley-scheduler/motley/internal/sched/capacity"

// Lender is a Backend whose GPUs belong to another scheduler, and must be asked for. Start takes only GPUs that are held.
type Lender interface {
	Backend
	// Stock answers from memory.
	Stock() capacity.Stock
	// Borrow does not wait. It is called on every pass: once the calls stop, idle loans soon go back by themselves.
	Borrow(capacity.Wants) error
}
