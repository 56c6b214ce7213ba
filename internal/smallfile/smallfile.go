// Package smallfile reads configuration, secrets and certificates.
package smallfile

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

// Limit is the most that is read, in bytes.
const Limit = 1 << 20

// Read returns a file without its UTF-8 byte order mark, and refuses one over the limit.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path) //nolint:gosec // The operator names it.
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, Limit+1))
	if len(data) > Limit {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}
