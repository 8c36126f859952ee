// Package dashboard serves the service's web pages. They are static files, which read the API in the browser.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
	"path"

	"github.com/motley-scheduler/motley/internal/sim/report"
)

//go:embed web
var web embed.FS

// Handler serves the page at "/", and its files under "/assets/". None of them holds any data.
func Handler() http.Handler {
	mux := http.NewServeMux()
	serve := func(pattern string, files fs.FS, name string) {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, r *http.Request) {
			http.ServeFileFS(w, r, files, name)
		})
	}
	serve("/{$}", web, "web/index.html")
	assets, _ := fs.Glob(web, "web/assets/*") // only a bad pattern fails
	for _, name := range assets {
		serve("/assets/"+path.Base(name), web, name)
	}
	for _, name := range []string{"charts.js", "common.css"} {
		serve("/assets/"+name, report.Web, "web/"+name)
	}
	return mux
}
