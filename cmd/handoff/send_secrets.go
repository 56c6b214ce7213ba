package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"time"

	"github.com/handoff/handoff/internal/smallfile"
	"github.com/handoff/handoff/send"
)

var (
	fileReference = regexp.MustCompile(`\$\{file:[^}]*\}`)
	// storable is a credential that holds nothing secret as it is written. A command line might.
	storable = regexp.MustCompile(`^([A-Za-z]{1,12} )?\$\{(\w+|file:[^}]*)\}$`)
	// beforePath is the part of a URL that says where it leads.
	beforePath = regexp.MustCompile(`^(?:\$\{[^}]*\}|[^/?]*://(?:\$\{[^}]*\}|[^/?])*)`)
)

// anchored makes the paths of the text's files absolute.
func anchored(dir, text string) string {
	return fileReference.ReplaceAllStringFunc(text, func(match string) string {
		return "${file:" + within(dir, match[len("${file:"):len(match)-1]) + "}"
	})
}

func credentialOf(text string) send.Credential {
	text = anchored(".", text)
	return send.Credential{
		Source: storable.FindString(text),
		Value: func(ctx context.Context) (_ string, err error) {
			value := reference.ReplaceAllStringFunc(text, func(match string) (value string) {
				var failure error
				if command, ok := strings.CutPrefix(match, "${cmd:"); ok {
					value, failure = commandOutput(ctx, strings.TrimSuffix(command, "}"))
				} else {
					value, failure = expand(match)
				}
				err = cmp.Or(err, failure)
				return value
			})
			return value, err
		},
	}
}

// readReferences reads a stored source. It runs no command.
func readReferences(_ context.Context, source string) (string, error) { return expand(source) }

// A shortOutput takes at most smallfile.Limit bytes.
type shortOutput struct{ text []byte }

func (o *shortOutput) Write(data []byte) (int, error) {
	if len(o.text)+len(data) > smallfile.Limit {
		return 0, errors.New("it printed more than 1 MiB")
	}
	o.text = append(o.text, data...)
	return len(data), nil
}

// commandOutput drops what the command says on standard error, which may hold the secret.
func commandOutput(ctx context.Context, command string) (string, error) {
	shell, flag := "/bin/sh", "-c"
	if runtime.GOOS == "windows" {
		shell, flag = "cmd", "/C"
	}
	var out shortOutput
	cmd := exec.CommandContext(ctx, shell, flag, command) //nolint:gosec // The user wrote it for this purpose.
	cmd.Stdout, cmd.WaitDelay = &out, time.Second
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return "", fmt.Errorf("its command failed: %w", err)
	}
	value := strings.TrimSpace(string(out.text))
	if value == "" {
		return "", errors.New("its command printed nothing")
	}
	return value, nil
}

// takeURL reads the references that say where a URL leads, and makes credentials of those in its path and query.
func takeURL(job *send.Job, address string) (string, error) {
	start := beforePath.FindString(address)
	rest := reference.ReplaceAllStringFunc(address[len(start):], func(match string) string {
		name := "{" + match[2:]
		if strings.Contains(match, ":") {
			name = fmt.Sprintf("{secret-%.2x}", sha256.Sum256([]byte(match)))
		}
		job.Credentials[name] = credentialOf(match)
		return name
	})
	start, err := expand(start)
	return start + rest, err
}

// takeHeaders lets a flag replace the file's header of the same name.
func takeHeaders(job *send.Job, file map[string]string, flags []string) error {
	for _, line := range flags {
		name, value, ok := strings.Cut(line, ":")
		if !ok {
			return errors.New(`a header has no colon; write it as -H 'Name: value'`)
		}
		job.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	for name, value := range file {
		if job.Header[http.CanonicalHeaderKey(name)] == nil {
			job.Header.Set(name, strings.TrimSpace(value))
		}
	}
	for name, values := range job.Header {
		if text := strings.Join(values, ", "); reference.MatchString(text) {
			job.Credentials[name] = credentialOf(text)
			delete(job.Header, name)
		}
	}
	return nil
}
