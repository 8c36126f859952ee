package hub

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNamesResolveThroughTheCacheAndThenTheHub(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch name := strings.TrimSuffix(r.URL.Path, "/resolve/main/config.json"); {
		case name == "/moved":
			http.Redirect(w, r, "/org/open/resolve/main/config.json", http.StatusTemporaryRedirect)
		case name == "/org/gated" && r.Header.Get("Authorization") != "Bearer secret":
			w.WriteHeader(http.StatusUnauthorized)
		case name == "/org/walled":
			fmt.Fprint(w, "<html>Sign in</html>")
		case name == "/org/huge":
			fmt.Fprint(w, strings.Repeat(" ", 5<<20))
		case strings.HasPrefix(name, "/org/"):
			fmt.Fprint(w, `{"from": "hub"}`)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	home := t.TempDir()
	for path, text := range map[string]string{"refs/main": "abc123\n", "snapshots/abc123/config.json": `{"from": "cache"}`} {
		path = filepath.Join(home, "hub", "models--org--kept", path)
		if os.MkdirAll(filepath.Dir(path), 0o755) != nil || os.WriteFile(path, []byte(text), 0o644) != nil {
			t.Fatal("cannot write ", path)
		}
	}
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_HUB_CACHE", "")
	t.Setenv("HF_ENDPOINT", server.URL+"/")

	for _, c := range []struct{ name, token, offline, want string }{
		{"org/kept", "", "", "cache"},
		{"org/kept", "", "1", "cache"},
		{"org/open", "", "", "hub"},
		{"moved", "", "", "hub"},
		{"org/open", "", "TRUE", "unset HF_HUB_OFFLINE"},
		{"org/gated", "", "", "set HF_TOKEN"},
		{"org/gated", "secret", "0", "hub"},
		{"org/huge", "", "", "larger than the limit"},
		{"org/walled", "", "", "sent a web page"},
		{"nobody/nothing", "", "", "no such model"},
	} {
		t.Setenv("HF_TOKEN", c.token)
		t.Setenv("HF_HUB_OFFLINE", c.offline)
		file, err := Config(c.name)
		if err == nil && file.JSON().Fields().Get("from").Text("") != c.want || err != nil && (len(c.want) < 6 || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %v, %v", c, file, err)
		}
	}
}

func TestPathsAreNotNames(t *testing.T) {
	for text, want := range map[string]bool{
		"Qwen/Qwen2.5-0.5B": true, "t5-small": true, "./a/b": false, "a/b/c": false, "a/../b": false, "a/config.json": false, "a?b": false, "": false,
	} {
		if IsName(text) != want {
			t.Errorf("IsName(%q) is %v", text, !want)
		}
	}
}
