package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/handoff/handoff/transport"
)

// Certificates returns the PEM files of a new private authority, and of a certificate from it that serves
// a server on 127.0.0.1 and a client alike. Every account can read them, since servers run as another.
func Certificates(t testing.TB) transport.TLSFiles {
	t.Helper()
	dir, err := os.MkdirTemp("", "handoff-tls-")
	Require(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	Require(t, os.Chmod(dir, 0o755)) //nolint:gosec // The keys protect nothing.
	write := func(name, kind string, der []byte, err error) string {
		Require(t, err)
		path := filepath.Join(dir, name)
		Require(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o644)) //nolint:gosec // Likewise.
		return path
	}
	prepare := func(name string) (*x509.Certificate, *ecdsa.PrivateKey) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		Require(t, err)
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}, key
	}
	authority, authorityKey := prepare(Name())
	authority.IsCA, authority.BasicConstraintsValid, authority.KeyUsage = true, true, x509.KeyUsageCertSign
	leaf, key := prepare("handoff")
	leaf.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}

	var files transport.TLSFiles
	der, err := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	files.CA = write("ca.pem", "CERTIFICATE", der, err)
	der, err = x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), authorityKey)
	files.Cert = write("cert.pem", "CERTIFICATE", der, err)
	der, err = x509.MarshalPKCS8PrivateKey(key)
	files.Key = write("key.pem", "PRIVATE KEY", der, err)
	return files
}

// ClientTLS returns the configuration that the files stand for.
func ClientTLS(t testing.TB, files transport.TLSFiles) *tls.Config {
	t.Helper()
	config, err := files.Config()
	Require(t, err)
	return config
}

// ServerTLS returns the configuration of a server that demands a client certificate from the same authority.
func ServerTLS(t testing.TB, files transport.TLSFiles) *tls.Config {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	Require(t, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: ClientTLS(t, files).RootCAs, ClientAuth: tls.RequireAndVerifyClientCert}
}
