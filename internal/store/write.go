package store

import (
	"database/sql"
	"errors"
	"fmt"
	"sync"
)

// ErrUnwritable is in every error from a change. Nothing of that change was stored.
var ErrUnwritable = errors.New("the state folder cannot be written to")

// writes commits in groups: all that arrive during one commit share the next, and so its wait for the disk.
type writes struct {
	queueing, committing sync.Mutex
	queue                []*write
}

type write struct {
	do   func(*sql.Tx) error
	done bool
	err  error
}

// write returns nil only once the change is on disk.
func (s *Store) write(do func(*sql.Tx) error) error {
	own := &write{do: do}
	s.queueing.Lock()
	s.queue = append(s.queue, own)
	s.queueing.Unlock()

	s.committing.Lock()
	defer s.committing.Unlock()
	if !own.done {
		s.queueing.Lock()
		group := s.queue
		s.queue = nil
		s.queueing.Unlock()
		err := s.commit(group)
		for _, w := range group {
			// One change that is too large for the room left must not take the others with it.
			w.done, w.err = true, err
			if err != nil && len(group) > 1 {
				w.err = s.commit([]*write{w})
			}
		}
	}
	if own.err != nil {
		return fmt.Errorf("%w: %w; free some space on the disk of %s", ErrUnwritable, own.err, s.dir)
	}
	return nil
}

func (s *Store) commit(group []*write) error {
	tx, err := s.db.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
	for _, w := range group {
		if err := w.do(tx); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func (s *Store) exec(statement string, args ...any) error {
	return s.write(func(tx *sql.Tx) error {
		_, err := tx.Exec(statement, args...)
		return err
	})
}
