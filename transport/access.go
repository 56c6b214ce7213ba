package transport

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/handoff/handoff/internal/smallfile"
)

// Access is how a sink or receiver identifies itself and its peer. The zero value goes by the URL alone.
type Access struct {
	// User and Password replace those of the URL.
	User, Password Secret
	// TLS requires TLS, and sets private certificate authorities or a client certificate. See [TLSFiles].
	TLS *tls.Config
}

// A Secret returns the present value of a password, token or key. It is called, perhaps concurrently, for each
// new connection to a broker and for each webhook request, so a rotation needs no restart.
// Its error is an outage, and must not hold the value.
type Secret func() (string, error)

// SecretText returns a secret that never changes.
func SecretText(value string) Secret { return func() (string, error) { return value, nil } }

// SecretFile returns a secret that is read from a file each time, without the white space around it.
// An empty file is an error.
func SecretFile(path string) Secret {
	return func() (string, error) {
		data, err := smallfile.Read(path)
		value := strings.TrimSpace(string(data))
		if err == nil && value == "" {
			err = fmt.Errorf("%s is empty", path)
		}
		return value, err
	}
}

// TLSFiles are the paths of PEM files. With the zero value the system's certificate authorities are trusted.
type TLSFiles struct {
	// CA holds the certificate authorities to trust in place of the system's.
	CA string
	// Cert and Key are the client certificate. They are read again for each new connection.
	Cert, Key string
	// ServerName is the name that the server's certificate must have, if that is not the URL's host.
	ServerName string
}

// Config checks the files and returns the configuration for [Access].
func (f TLSFiles) Config() (*tls.Config, error) {
	config := &tls.Config{ServerName: f.ServerName}
	if f.CA != "" {
		authorities, err := smallfile.Read(f.CA)
		if err != nil {
			return nil, fmt.Errorf("tls: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("tls: %s holds no certificate in PEM form", f.CA)
		}
	}
	if (f.Cert == "") != (f.Key == "") {
		return nil, errors.New("tls: a client certificate needs both cert and key; they may name the same file")
	}
	if f.Cert != "" {
		if _, err := f.clientCertificate(nil); err != nil {
			return nil, err
		}
		config.GetClientCertificate = f.clientCertificate
	}
	return config, nil
}

func (f TLSFiles) clientCertificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	cert, certErr := smallfile.Read(f.Cert)
	key, keyErr := smallfile.Read(f.Key)
	if err := errors.Join(certErr, keyErr); err != nil {
		return nil, fmt.Errorf("tls: %w", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are no certificate and its unencrypted key in PEM form: %w", f.Cert, f.Key, err)
	}
	return &pair, nil
}
