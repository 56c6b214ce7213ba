module github.com/handoff/handoff

go 1.26.0
