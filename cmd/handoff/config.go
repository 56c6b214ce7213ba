package main

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/handoff/handoff/internal/smallfile"
)

// A config is handoff.yaml.
type config struct {
	DB          expanded      `yaml:"db"`
	Source      expanded      `yaml:"source"`
	CDCDB       secret        `yaml:"cdc_db"`
	Retention   retention     `yaml:"retention"`
	MaxPayload  size          `yaml:"max_payload"`
	Lease       duration      `yaml:"lease"`
	StopTimeout duration      `yaml:"stop_timeout"`
	Listen      expanded      `yaml:"listen"`
	Token       secret        `yaml:"token"`
	ReadOnly    bool          `yaml:"read_only"`
	Routes      []routeConfig `yaml:"routes"`
	Adopt       []tableConfig `yaml:"adopt"`

	// dbAsWritten is DB with its references, whose files may come to hold another password.
	dbAsWritten secret
}

func (c *config) UnmarshalYAML(node *yaml.Node) error {
	type plain config
	var written struct{ DB secret }
	if err := node.Decode((*plain)(c)); err != nil {
		return err
	}
	err := node.Decode(&written)
	c.dbAsWritten = written.DB
	return err
}

type routeConfig struct {
	Name        expanded `yaml:"name"`
	To          secret   `yaml:"to"`
	Topics      list     `yaml:"topics"`
	From        expanded `yaml:"from"`
	MaxAttempts int      `yaml:"max_attempts"`
	Timeout     duration `yaml:"timeout"`
	Backoff     struct {
		Initial duration `yaml:"initial"`
		Max     duration `yaml:"max"`
	} `yaml:"backoff"`

	Preset  expanded          `yaml:"preset"`
	Target  expanded          `yaml:"target"`
	Targets mapping           `yaml:"targets"`
	Headers map[string]secret `yaml:"headers"`

	User     secret    `yaml:"user"`
	Password secret    `yaml:"password"`
	TLS      *tlsFiles `yaml:"tls"`

	Secret          secrets  `yaml:"secret"`
	Concurrency     int      `yaml:"concurrency"`
	CredentialsFile expanded `yaml:"credentials_file"`
	PayloadField    expanded `yaml:"payload_field"`
	Replicas        int      `yaml:"replicas"`
}

type tlsFiles struct {
	CA         expanded `yaml:"ca"`
	Cert       expanded `yaml:"cert"`
	Key        expanded `yaml:"key"`
	ServerName expanded `yaml:"server_name"`
}

func readConfig(path string) (cfg config, err error) {
	data, err := smallfile.Read(path)
	if err != nil {
		return cfg, fmt.Errorf("config: %w", err)
	}
	if err := decodeYAML(data, &cfg); err != nil {
		return cfg, fmt.Errorf("%s: %s", path, plainer.Replace(err.Error()))
	}
	if len(cfg.Routes) == 0 {
		return cfg, fmt.Errorf("%s has no routes", path)
	}
	for i, route := range cfg.Routes {
		if route.To == "" {
			return cfg, fmt.Errorf(`%s: route %d has no "to"`, path, i+1)
		}
	}
	return cfg, nil
}
