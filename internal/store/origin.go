package store

import (
	"database/sql"
	"fmt"

	"github.com/motley-scheduler/motley/internal/job"
)

// Origin is where the truth is kept when the database is only a copy. It is given each change first, and may refuse it.
type Origin interface {
	SaveJobs([]*job.Record) error
	RemoveJob(id int64) error
	SaveSettings(Settings) error
}

// Settings is all that a store keeps beside jobs. An origin stores its JSON form.
type Settings struct {
	SigningKey []byte          `json:"signing_key,omitempty"`
	Tokens     []HashedToken   `json:"tokens,omitempty"`
	Marks      map[string]Mark `json:"marks,omitempty"`
}

// HashedToken is a token as it is kept.
type HashedToken struct {
	Hash []byte `json:"hash"`
	Token
}

// OriginError is an ErrUnwritable that does not blame the disk.
type OriginError struct{ Err error }

func (e OriginError) Error() string { return e.Err.Error() }

// Is makes it an ErrUnwritable.
func (OriginError) Is(target error) bool { return target == ErrUnwritable }

// CopyOf empties the store, and makes it a copy of an origin. It must come before any other call.
func (s *Store) CopyOf(origin Origin, settings Settings) error {
	s.origin = origin
	return s.write(func(tx *sql.Tx) (err error) {
		exec := func(statement string, args ...any) {
			if err == nil {
				_, err = tx.Exec(statement, args...)
			}
		}
		exec("DELETE FROM jobs; DELETE FROM nodes; DELETE FROM tokens; DELETE FROM signing")
		if settings.SigningKey != nil {
			exec("INSERT INTO signing VALUES (?)", settings.SigningKey)
		}
		for _, t := range settings.Tokens {
			exec("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", t.Hash, t.User, t.Admin, t.ReadOnly, t.Created, t.Expires)
		}
		for node, m := range settings.Marks {
			exec("INSERT INTO nodes VALUES (?, ?, ?)", node, m.Note, m.Until)
		}
		return err
	})
}

func (s *Store) saveToOrigin(records ...*job.Record) error {
	if s.origin == nil {
		return nil
	}
	if err := s.origin.SaveJobs(records); err != nil {
		return OriginError{err}
	}
	return nil
}

// Copied is a job that its origin has numbered, and the key that it was submitted with.
type Copied struct {
	*job.Record
	Key string
}

// CopyIn stores jobs that the origin already has. Their numbers must be above those of all earlier ones.
func (s *Store) CopyIn(jobs []Copied) error {
	return s.write(func(tx *sql.Tx) error {
		for _, j := range jobs {
			// A key that another job has is dropped, so that one resource cannot keep the others out.
			_, err := tx.Exec(`INSERT INTO jobs (id, name, owner, queue, key, state, record, spec) VALUES (?1, ?2, ?3, ?4,
				iif(?5 = '' OR EXISTS (SELECT 1 FROM jobs WHERE owner = ?3 AND key = ?5), NULL, ?5), '', '', ?6)`,
				j.ID, j.Spec.Name, j.Owner, j.Spec.Queue, j.Key, asJSON{j.Spec})
			if err != nil {
				return err
			}
			if err := save(tx, j.Record); err != nil {
				return err
			}
		}
		return nil
	})
}

// Drop deletes an ended job that its origin no longer has.
func (s *Store) Drop(id int64) error { return s.exec("DELETE FROM jobs WHERE id = ?", id) }

// writeSettings makes a change that is not to a job.
func (s *Store) writeSettings(do func(*sql.Tx) error) error {
	if s.origin == nil {
		return s.write(do)
	}
	s.settling.Lock()
	defer s.settling.Unlock()
	// The change is tried first, so that the origin is not called with the database locked.
	settings, err := s.settingsAfter(do)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	if err := s.origin.SaveSettings(settings); err != nil {
		return OriginError{err}
	}
	return s.write(do)
}

func (s *Store) setSetting(statement string, args ...any) error {
	return s.writeSettings(func(tx *sql.Tx) error {
		_, err := tx.Exec(statement, args...)
		return err
	})
}

func (s *Store) settingsAfter(do func(*sql.Tx) error) (settings Settings, err error) {
	tx, err := s.db.Begin()
	if err != nil {
		return settings, err
	}
	defer tx.Rollback() //nolint:errcheck // nothing was to be kept
	if err := do(tx); err != nil {
		return settings, err
	}
	if err := tx.QueryRow("SELECT (SELECT key FROM signing)").Scan(&settings.SigningKey); err != nil {
		return settings, err
	}
	if settings.Marks, err = marks(tx); err != nil {
		return settings, err
	}
	settings.Tokens, err = tokens(tx, "true")
	return settings, err
}
