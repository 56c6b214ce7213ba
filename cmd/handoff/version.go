package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/handoff/handoff/internal/store"
)

// version is set with -ldflags "-X main.version=v1.2.3". Without it, the binary has the one that Go derives from git.
var version string

type versionCommand struct{ jsonFlag }

// A buildFacts says what a binary was made from.
type buildFacts struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Modified bool   `json:"modified,omitempty"`
	Schema   int    `json:"schema"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() buildFacts {
	b := buildFacts{Version: version, Schema: store.Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				b.Commit = setting.Value
			case "vcs.modified":
				b.Modified = setting.Value == "true"
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

func (c *versionCommand) Run(in invocation) error {
	b := thisBuild()
	return c.print(in.out, b, func() {
		commit := b.Commit
		if b.Modified {
			commit += ", with uncommitted changes"
		}
		table(in.out, [][]any{{"handoff", b.Version}, {"commit", commit}, {"schema", b.Schema}, {"built with", b.Go + " for " + b.Platform}})
	})
}
