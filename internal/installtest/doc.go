// Package installtest installs the binary and uses the library as someone outside this repository does.
package installtest
