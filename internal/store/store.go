// Package store keeps job records in SQLite. The number of the last migration is the format's version.
package store

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	"github.com/pressly/goose/v3"
	_ "modernc.org/sqlite" // registers the driver

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Store is an open state folder. Only one process can have it open.
type Store struct {
	db   *sql.DB
	lock *os.File
}

// Open creates or upgrades the database in dir, which is an absolute path.
func Open(dir string) (*Store, error) {
	// Specs can hold secrets in their environment.
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot create the state folder: %w; choose another with --state", err)
	}
	lock, err := lockfile.Acquire(filepath.Join(dir, "lock"))
	if errors.Is(err, lockfile.ErrHeld) {
		return nil, fmt.Errorf("%s: another Motley is using this state folder; wait for it, or choose another with --state", dir)
	} else if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "motley.db")
	address := url.URL{Scheme: "file", Path: path, RawQuery: "_pragma=journal_mode(WAL)&_pragma=foreign_keys(1)&_pragma=busy_timeout(5000)"}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	db.SetMaxOpenConns(1)
	s := &Store{db: db, lock: lock}
	if err := s.migrate(); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w, or choose another folder with --state", path, err), s.Close())
	}
	return s, nil
}

func (s *Store) migrate() error {
	scripts, _ := fs.Sub(migrations, "migrations") // the path is valid
	provider, err := goose.NewProvider(goose.DialectSQLite3, s.db, scripts)
	if err != nil {
		return err
	}
	stored, known, err := provider.GetVersions(context.Background())
	if err == nil && stored > known {
		return fmt.Errorf("it has format %d, and this Motley reads up to %d; upgrade Motley", stored, known)
	}
	if err == nil {
		_, err = provider.Up(context.Background())
	}
	if err != nil {
		return fmt.Errorf("%w; restore it from a backup", err)
	}
	return nil
}

// Close releases the state folder.
func (s *Store) Close() error { return errors.Join(s.db.Close(), s.lock.Close()) }

const jobColumns = "spec, state, failure, step, steps, saved_step, loss, live, learned"

// jobFields lists a record's fields in the order of jobColumns, for reading and writing alike.
func jobFields(r *job.Record) []any {
	return []any{asJSON{&r.Spec}, &r.State, &r.Failure, &r.Step, &r.Steps, &r.SavedStep, &r.Loss, asJSON{&r.Live}, asJSON{&r.Learned}}
}

// Save writes a record whole or not at all, and gives a new one its ID.
func (s *Store) Save(r *job.Record) error {
	tx, err := s.db.Begin()
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit

	id := r.ID
	err = tx.QueryRow(`INSERT INTO jobs (id, name, `+jobColumns+`) VALUES (nullif(?1, 0), ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
		ON CONFLICT (id) DO UPDATE SET (`+jobColumns+`) = (?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) RETURNING id`,
		append([]any{r.ID, r.Spec.Name}, jobFields(r)...)...).Scan(&id)
	// Generations never change, and each is saved before the next is made.
	if err == nil && len(r.History) > 0 {
		g := r.Current()
		_, err = tx.Exec(`INSERT OR IGNORE INTO generations VALUES (?, ?, ?, ?, ?, ?)`,
			id, len(r.History), g.GPU, g.GPUs, g.Recipe.String(), asJSON{&g.Reason})
	}
	if err == nil {
		err = tx.Commit()
	}
	if err != nil {
		return fmt.Errorf("saving job %s: %w", r.Spec.Name, err)
	}
	r.ID = id
	return nil
}

// Latest returns the newest job with this name, or nil.
func (s *Store) Latest(name string) (*job.Record, error) {
	records, err := s.jobs("name = ? ORDER BY id DESC LIMIT 1", name)
	if len(records) == 0 {
		return nil, err
	}
	return records[0], err
}

// Running returns the jobs whose workers were not seen to exit.
func (s *Store) Running() ([]*job.Record, error) { return s.jobs("state = ? ORDER BY id", job.Running) }

func (s *Store) jobs(where string, args ...any) ([]*job.Record, error) {
	records, err := query(s.db, "SELECT id, "+jobColumns+" FROM jobs WHERE "+where, args, func(rows *sql.Rows) (*job.Record, error) {
		r := &job.Record{}
		return r, rows.Scan(append([]any{&r.ID}, jobFields(r)...)...)
	})
	for i := 0; i < len(records) && err == nil; i++ {
		const history = "SELECT gpu, gpus, plan, reason FROM generations WHERE job_id = ? ORDER BY number"
		records[i].History, err = query(s.db, history, []any{records[i].ID}, func(rows *sql.Rows) (g job.Generation, err error) {
			var label []byte
			err = rows.Scan(&g.GPU, &g.GPUs, &label, asJSON{&g.Reason})
			err = cmp.Or(err, g.Recipe.UnmarshalText(label))
			return g, err
		})
	}
	return records, err
}

func query[T any](db *sql.DB, statement string, args []any, scan func(*sql.Rows) (T, error)) ([]T, error) {
	rows, err := db.Query(statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var all []T
	for rows.Next() {
		one, err := scan(rows)
		if err != nil {
			return nil, err
		}
		all = append(all, one)
	}
	return all, rows.Err()
}

// asJSON stores what it points to in a text column.
type asJSON struct{ pointer any }

func (j asJSON) Value() (driver.Value, error) {
	encoded, err := json.Marshal(j.pointer)
	return string(encoded), err
}

func (j asJSON) Scan(column any) error { return json.Unmarshal(fmt.Append(nil, column), j.pointer) }
