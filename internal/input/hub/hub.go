// Package hub finds a Hugging Face model's config.json by name: in the local cache that the
// Hugging Face libraries keep, and then on the hub. It honours their environment variables.
package hub

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/motley-scheduler/motley/internal/input"
)

const timeout = 10 * time.Second

var (
	namePattern   = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)
	commitPattern = regexp.MustCompile(`^\w+$`)
)

// IsName reports whether text can name a model on the hub, and does not look like a file's name.
func IsName(text string) bool {
	return namePattern.MatchString(text) && !strings.Contains(text, "..") && !slices.Contains([]string{".json", ".yaml", ".yml", ".csv"}, filepath.Ext(text))
}

// Config returns the config of the model's main branch. Its errors continue a sentence about the name.
func Config(name string) (*input.File, error) {
	if file, err := os.Open(cached(name)); err == nil {
		defer file.Close()
		return input.Read(file.Name(), file, input.DocumentLimit)
	}
	if slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))) {
		return nil, errors.New("it is not in the Hugging Face cache; unset HF_HUB_OFFLINE to ask the hub, or give the path of a config.json")
	}
	return download(name)
}

func home() string {
	user, _ := os.UserHomeDir() // without one there is simply no cache
	return cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(user, ".cache")), "huggingface"))
}

// cached returns where the cache would have the config, or "".
func cached(name string) string {
	repository := filepath.Join(cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home(), "hub")), "models--"+strings.ReplaceAll(name, "/", "--"))
	commit := firstLine(filepath.Join(repository, "refs", "main"))
	if !commitPattern.MatchString(commit) {
		return ""
	}
	return filepath.Join(repository, "snapshots", commit, "config.json")
}

func firstLine(path string) string {
	text, _ := os.ReadFile(path) // an absent file reads as empty
	line, _, _ := strings.Cut(string(text), "\n")
	return strings.TrimSpace(line)
}

func download(name string) (*input.File, error) {
	endpoint := strings.TrimRight(cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"), "/")
	request, err := http.NewRequest(http.MethodGet, endpoint+"/"+name+"/resolve/main/config.json", nil)
	if err != nil || request.URL.Host == "" {
		return nil, errors.New("HF_ENDPOINT is not a web address; set it to one such as https://huggingface.co")
	}
	if token := cmp.Or(strings.TrimSpace(os.Getenv("HF_TOKEN")), firstLine(filepath.Join(home(), "token"))); token != "" {
		request.Header.Set("Authorization", "Bearer "+token) // the client drops it on a redirect to another host
	}
	response, err := (&http.Client{Timeout: timeout}).Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("%s cannot be reached (%w); check the network and HF_ENDPOINT, or give the path of a config.json", request.URL.Host, failed.Err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		if strings.HasPrefix(response.Header.Get("Content-Type"), "text/html") {
			return nil, fmt.Errorf("%s sent a web page, such as a proxy's login, and not a config; check the network and HF_ENDPOINT", request.URL.Host)
		}
		return input.Read(name+"/config.json", response.Body, input.DocumentLimit)
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("%s refuses it (%s); check the spelling or, if it is gated or private, set HF_TOKEN to a token with access", request.URL.Host, response.Status)
	case http.StatusNotFound:
		return nil, fmt.Errorf("%s has no such model with a config.json; check the spelling", request.URL.Host)
	}
	return nil, fmt.Errorf("%s answers %s; try again, or give the path of a config.json", request.URL.Host, response.Status)
}
