package store

import (
	"cmp"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

// Add stores a new job and sets its ID. If its owner has used the key before, it stores nothing, and the ID is that job's.
func (s *Store) Add(r *job.Record, key string) (added bool, err error) {
	var id int64
	err = s.write(func(tx *sql.Tx) error {
		if key != "" {
			err := tx.QueryRow("SELECT id FROM jobs WHERE owner = ? AND key = ?", r.Owner, key).Scan(&id)
			added = false
			if !errors.Is(err, sql.ErrNoRows) {
				return err
			}
		}
		added = true
		return tx.QueryRow("INSERT INTO jobs (name, owner, queue, key, state, record, spec) VALUES (?, ?, ?, nullif(?, ''), ?, ?, ?) RETURNING id",
			r.Spec.Name, r.Owner, r.Spec.Queue, key, r.State, asJSON{r}, asJSON{r.Spec}).Scan(&id)
	})
	if err != nil {
		return false, err
	}
	r.ID = id
	return added, nil
}

// Respecify replaces a job's spec, and saves the rest of it.
func (s *Store) Respecify(r *job.Record) error {
	if err := s.saveToOrigin(r); err != nil {
		return err
	}
	return s.write(func(tx *sql.Tx) error {
		_, err := tx.Exec("UPDATE jobs SET queue = ?, spec = ? WHERE id = ?", r.Spec.Queue, asJSON{r.Spec}, r.ID)
		return cmp.Or(err, save(tx, r))
	})
}

// Save writes all of the records or none.
func (s *Store) Save(records ...*job.Record) error {
	if err := s.saveToOrigin(records...); err != nil {
		return err
	}
	err := s.write(func(tx *sql.Tx) error {
		for _, r := range records {
			if err := save(tx, r); err != nil {
				return err
			}
		}
		return nil
	})
	for i := 0; i < len(records) && err == nil; i++ {
		records[i].Samples = nil
	}
	return err
}

func save(tx *sql.Tx, r *job.Record) (err error) {
	exec := func(statement string, args ...any) {
		if err == nil {
			_, err = tx.Exec(statement, args...)
		}
	}
	// A generation that has ended never changes again.
	var first int
	err = tx.QueryRow("SELECT coalesce(min(number) FILTER (WHERE NOT ended), max(number) + 1, 1) FROM generations WHERE job_id = ?", r.ID).Scan(&first)
	exec("DELETE FROM generations WHERE job_id = ? AND number >= ?", r.ID, first)
	for number := first; err == nil && number <= len(r.History); number++ {
		g := &r.History[number-1]
		exec("INSERT INTO generations VALUES (?, ?, ?, ?)", r.ID, number, g.Ended > 0, asJSON{g})
	}
	for _, s := range r.Samples {
		exec("INSERT OR IGNORE INTO samples VALUES (?, ?, ?, ?, ?, ?)", r.ID, s.Time, s.Generation, s.Step, s.StepTime, s.Loss)
	}
	exec("UPDATE jobs SET state = ?, ended_s = iif(?, ?, NULL), record = ? WHERE id = ?", r.State, r.State.Ended(), r.Since, asJSON{r}, r.ID)
	return err
}

// Filter chooses jobs. Its zero value chooses all, oldest first.
type Filter struct {
	ID                 int64
	Name, Owner, Queue string
	InName, Key        string
	State              job.State
	Unended            bool
	EndedSince         units.Seconds
	Newest             bool
	After              int64 // an ID, in the order asked for
	Brief              bool  // leaves out graphs, which can be large
	Limit              int
}

// Jobs returns the records that pass a filter, as of one moment.
func (s *Store) Jobs(f Filter) ([]*job.Record, error) {
	conditions, args := []string{"true"}, []any{}
	where := func(applies bool, condition string, with ...any) {
		if applies {
			conditions, args = append(conditions, condition), append(args, with...)
		}
	}
	where(f.ID != 0, "id = ?", f.ID)
	where(f.Name != "", "name = ?", f.Name)
	where(f.InName != "", "instr(lower(name), lower(?))", f.InName)
	where(f.Owner != "", "owner = ?", f.Owner)
	where(f.Key != "", "key = ?", f.Key)
	where(f.Queue != "", "queue = ?", f.Queue)
	where(f.State != "", "state = ?", f.State)
	where(f.Unended, "ended_s IS NULL")
	where(f.EndedSince > 0, "+ended_s >= ?", f.EndedSince)
	where(f.After > 0 && !f.Newest, "id > ?", f.After)
	where(f.After > 0 && f.Newest, "id < ?", f.After)
	spec := "spec"
	if f.Brief {
		spec = "iif(octet_length(spec) > 65536, json_remove(spec, '$.graph'), spec)"
	}
	statement := `SELECT id, record, ` + spec + `, (SELECT '[' || coalesce(group_concat(generation ORDER BY number), '') || ']' FROM generations WHERE job_id = id)
		FROM jobs WHERE ` + strings.Join(conditions, " AND ") + " ORDER BY id"
	if f.Newest {
		statement += " DESC"
	}
	return query(s.readers, statement+" LIMIT ?", append(args, cmp.Or(f.Limit, -1)), func(rows *sql.Rows) (*job.Record, error) {
		r := &job.Record{}
		return r, rows.Scan(&r.ID, asJSON{r}, asJSON{&r.Spec}, asJSON{&r.History})
	})
}

// Latest returns the newest job that passes a filter, or nil.
func (s *Store) Latest(f Filter) (*job.Record, error) {
	f.Newest, f.Limit = true, 1
	records, err := s.Jobs(f)
	if len(records) == 0 {
		return nil, err
	}
	return records[0], err
}

// Samples returns a job's samples in order of time.
func (s *Store) Samples(id int64) ([]job.Sample, error) {
	const statement = "SELECT time_s, generation, step, step_s, loss FROM samples WHERE job_id = ? ORDER BY time_s"
	return query(s.readers, statement, []any{id}, func(rows *sql.Rows) (s job.Sample, err error) {
		err = rows.Scan(&s.Time, &s.Generation, &s.Step, &s.StepTime, &s.Loss)
		return s, err
	})
}

// Prune deletes the jobs that ended before a time, and all but the most that ended last. It calls forget before each.
func (s *Store) Prune(before units.Seconds, most int, forget func(id int64, name string) error) error {
	type named struct {
		id   int64
		name string
	}
	const statement = `SELECT id, name FROM jobs WHERE ended_s < ? UNION
		SELECT * FROM (SELECT id, name FROM jobs WHERE ended_s IS NOT NULL ORDER BY ended_s DESC LIMIT -1 OFFSET ?)`
	old, err := query(s.readers, statement, []any{before, most}, func(rows *sql.Rows) (n named, err error) {
		err = rows.Scan(&n.id, &n.name)
		return n, err
	})
	for some := range slices.Chunk(old, 100) {
		ids := []int64{}
		for _, n := range some {
			failed := forget(n.id, n.name)
			if failed == nil && s.origin != nil {
				failed = s.origin.RemoveJob(n.id)
			}
			if failed == nil {
				ids = append(ids, n.id)
			} else {
				err = cmp.Or(err, failed)
			}
		}
		err = cmp.Or(err, s.exec("DELETE FROM jobs WHERE id IN (SELECT value FROM json_each(?))", asJSON{ids}))
	}
	return err
}

// PruneSnapshots removes the code that no job has.
func (s *Store) PruneSnapshots() error {
	return s.Snapshots.Prune(func() ([]string, error) {
		const statement = "SELECT DISTINCT spec ->> 'snapshot' AS snapshot FROM jobs WHERE snapshot IS NOT NULL"
		return query(s.readers, statement, nil, func(rows *sql.Rows) (name string, err error) {
			err = rows.Scan(&name)
			return name, err
		})
	})
}
