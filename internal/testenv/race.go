//go:build race

package testenv

// Building the binary as the tests were built reuses their compiled packages.
var buildFlags = []string{"-race"}
