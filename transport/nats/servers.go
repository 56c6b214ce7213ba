package nats

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	client "github.com/nats-io/nats.go"

	"github.com/handoff/handoff/internal/redact"
)

// servers are the members of one cluster, as lists between commas.
type servers struct{ urls, redacted string }

// errURL quotes nothing, since a password may be anywhere in a URL that does not parse.
var errURL = errors.New("the URL is not of the form nats://[user:password@]host[:port][,host[:port]…]; " +
	"percent-encode special characters in a password, and set subjects in the options")

// parseServers gives a server without a scheme the scheme and credentials of the one before it.
func parseServers(list string) (servers, error) {
	var urls, redacted []string
	var previous *url.URL
	for part := range strings.SplitSeq(list, ",") {
		part = strings.TrimSpace(part)
		if previous != nil && !strings.ContainsAny(part, "/@") {
			part = (&url.URL{Scheme: previous.Scheme, User: previous.User, Host: part}).String()
		}
		u, err := url.Parse(part)
		if err != nil || u.Scheme != "nats" && u.Scheme != "tls" || u.Hostname() == "" ||
			len(u.Path) > 1 || u.RawQuery != "" || u.Fragment != "" {
			return servers{}, errURL
		}
		// The client splits at commas too, and String leaves those of a password bare.
		urls = append(urls, strings.ReplaceAll(u.String(), ",", "%2C"))
		redacted, previous = append(redacted, redact.URL(u)), u
	}
	slices.Sort(redacted) // The order of the servers does not make another destination.
	return servers{strings.Join(urls, ","), strings.Join(redacted, ",")}, nil
}

func security(credentialsFile string, config *tls.Config) ([]client.Option, error) {
	var options []client.Option
	if config != nil {
		options = append(options, client.Secure(config.Clone()))
	}
	if credentialsFile != "" {
		credentials := client.UserCredentials(credentialsFile)
		var probe client.Options
		err := credentials(&probe)
		if err == nil {
			_, err = probe.SignatureCB([]byte("probe"))
		}
		if err != nil {
			return nil, fmt.Errorf("the credentials file cannot be used: %w", err)
		}
		options = append(options, credentials)
	}
	return options, nil
}
