//go:build !unix

package testenv

import "syscall"

// No server starts here, so the rest of this file only lets the package compile.
const (
	supported = false
	sigStop   = syscall.Signal(0)
	sigCont   = syscall.Signal(0)
)

type owner struct{}

func findOwner(string) (owner, error)          { return owner{}, nil }
func (owner) take(string) error                { return nil }
func (owner) attributes() *syscall.SysProcAttr { return nil }
