package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// writeFolder makes a folder if need be, and writes texts into it under their names.
func writeFolder(dir string, texts map[string]string) error {
	err := os.MkdirAll(dir, 0o777)
	for name, text := range texts {
		err = cmp.Or(err, os.WriteFile(filepath.Join(dir, filepath.Base(name)), []byte(text), 0o666))
	}
	if err != nil {
		return fmt.Errorf("%w; give a folder that you can write to", err)
	}
	return nil
}

// writeOutput replaces the file that a flag names, if it names one, only once all of its text is ready.
func writeOutput(flag, path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var text bytes.Buffer
	if err := write(&text); err != nil {
		return err
	}
	if err := os.WriteFile(path, text.Bytes(), 0o666); err != nil {
		return fmt.Errorf("cannot write --%s: %w; give a path in a folder that you can write to", flag, err)
	}
	return nil
}

// checkOutput refuses, before any long work, a flag for output that names an input, a folder, or a file in no folder.
func checkOutput(flag, out string, inputs ...string) error {
	if out == "" {
		return nil
	}
	existing, err := os.Stat(out)
	if err == nil && existing.IsDir() {
		return fmt.Errorf("cannot write --%s: %s is a folder; give a file's name", flag, out)
	}
	if _, err := os.Stat(filepath.Dir(out)); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot write --%s: there is no folder %s; make it, or give another path", flag, filepath.Dir(out))
	}
	for _, path := range inputs {
		if info, err := os.Stat(path); err == nil && os.SameFile(existing, info) {
			return fmt.Errorf("--%s would overwrite %s; give the result a file of its own", flag, path)
		}
	}
	return nil
}

// replaceFile puts a new file at the path only once it is whole and on disk.
func replaceFile(path string, mode os.FileMode, write func(io.Writer) error) error {
	return withDraft(path, func(draft *os.File, target string) error {
		if err := cmp.Or(write(draft), draft.Chmod(mode), draft.Sync()); err != nil {
			return err
		}
		return os.Rename(draft.Name(), target)
	})
}

// withDraft calls use with a temporary file beside the target, which is the file that the path names or links to.
func withDraft(path string, use func(draft *os.File, target string) error) error {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		target = path
	}
	draft, err := os.CreateTemp(filepath.Dir(target), ".motley-draft-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w; give a path in a folder that you can write to", path, errors.Unwrap(err))
	}
	defer os.Remove(draft.Name())
	defer draft.Close()
	if err := use(draft, target); err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
