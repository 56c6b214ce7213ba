// Package page holds the shop's page, built, so that running it takes only Go.
package page

import (
	"embed"
	"net/http"
)

//go:embed index.html icon.svg shop.css demo.css shop.bundle.js
var files embed.FS

// Handler serves the page, which may load nothing from any other origin.
func Handler() http.Handler {
	server := http.FileServerFS(files)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'")
		w.Header().Set("Cache-Control", "no-cache")
		server.ServeHTTP(w, r)
	})
}
