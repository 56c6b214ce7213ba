//go:build unix

package testenv

import (
	"fmt"
	"os"
	"os/user"
	"syscall"
)

const (
	supported = true
	sigStop   = syscall.SIGSTOP
	sigCont   = syscall.SIGCONT
)

// An owner is the account that runs a server. The zero value is the current one.
type owner struct{ credential *syscall.Credential }

// findOwner leaves root, as which PostgreSQL and PgBouncer refuse to run.
func findOwner(name string) (owner, error) {
	if os.Geteuid() != 0 {
		return owner{}, nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return owner{}, fmt.Errorf("testenv: no account to run a server as: %w", err)
		}
	}
	var credential syscall.Credential
	_, err = fmt.Sscan(account.Uid+" "+account.Gid, &credential.Uid, &credential.Gid)
	return owner{&credential}, err
}

func (o owner) take(path string) error {
	if o.credential == nil {
		return nil
	}
	return os.Chown(path, int(o.credential.Uid), int(o.credential.Gid))
}

// attributes give a process its own group, so that a signal to the tests' group spares the watchdog.
func (o owner) attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Credential: o.credential, Setpgid: true}
}
