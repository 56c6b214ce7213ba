package testenv

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A KafkaCluster is three brokers of franz-go's kfake, a stand-in for Kafka that runs in this process.
type KafkaCluster struct {
	// Cluster injects faults and moves leaders. Start replaces it.
	*kfake.Cluster
	// URL is kafka://… with every broker.
	URL string

	dir     string
	options []kfake.Opt
	running bool
	// paused is locked while the brokers read nothing.
	paused sync.RWMutex
}

// StartKafka starts a cluster whose data is in a temporary folder.
func StartKafka(options ...kfake.Opt) (_ *KafkaCluster, err error) {
	k := new(KafkaCluster)
	var addrs []string
	var ports []int
	for range 3 {
		addr, err := FreeAddr()
		if err != nil {
			return nil, err
		}
		port, _ := strconv.Atoi(portOf(addr))
		addrs, ports = append(addrs, addr), append(ports, port)
	}
	if k.dir, err = os.MkdirTemp("", "handoff-kfake-"); err != nil {
		return nil, err
	}
	k.URL = "kafka://" + strings.Join(addrs, ",")
	k.options = append([]kfake.Opt{kfake.Ports(ports...), kfake.DataDir(k.dir), kfake.ListenFn(func(_, addr string) (net.Listener, error) {
		listener, err := listen(addr)
		return pausingListener{listener, &k.paused}, err
	})}, options...)
	if err := k.Start(); err != nil {
		return nil, errors.Join(err, k.Close())
	}
	return k, nil
}

// Start starts a stopped cluster on the same ports and data.
func (k *KafkaCluster) Start() (err error) {
	k.Cluster, err = kfake.NewCluster(k.options...)
	k.running = err == nil
	return err
}

// Stop shuts every broker down.
func (k *KafkaCluster) Stop() error {
	if k.running {
		k.running = false
		k.Cluster.Close()
	}
	return nil
}

// Pause makes the brokers read nothing until resume is called. Connections stay open.
func (k *KafkaCluster) Pause() (resume func()) {
	k.paused.Lock()
	return k.paused.Unlock
}

// Close stops the cluster and removes its folder.
func (k *KafkaCluster) Close() error { return errors.Join(k.Stop(), os.RemoveAll(k.dir)) }

type pausingListener struct {
	net.Listener
	paused *sync.RWMutex
}

func (l pausingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return pausingConn{conn, l.paused}, err
}

type pausingConn struct {
	net.Conn
	paused *sync.RWMutex
}

func (c pausingConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	c.paused.RLock()
	defer c.paused.RUnlock()
	return n, err
}

// OwnKafka starts a cluster for this test alone.
func OwnKafka(t testing.TB, options ...kfake.Opt) *KafkaCluster {
	t.Helper()
	k, err := StartKafka(options...)
	Require(t, err)
	t.Cleanup(func() { Require(t, k.Close()) })
	return k
}

// ExistingKafka returns HANDOFF_TEST_KAFKA, which may name a cluster that needs no login, as kafka://host:port[,host:port…].
func ExistingKafka() string { return os.Getenv("HANDOFF_TEST_KAFKA") }

// Kafka returns the URL in HANDOFF_TEST_KAFKA, or else that of a new cluster. Take topics from [KafkaTopic].
func Kafka(t testing.TB) string {
	t.Helper()
	if url := ExistingKafka(); url != "" {
		return url
	}
	return OwnKafka(t).URL
}

// KafkaBrokers returns the addresses in a URL that has no user.
func KafkaBrokers(url string) []string {
	return strings.Split(strings.TrimPrefix(url, "kafka://"), ",")
}

// CreateKafkaTopic makes a topic, with settings as "name=value".
func CreateKafkaTopic(ctx context.Context, url, name string, partitions int32, settings ...string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(KafkaBrokers(url)...))
	if err != nil {
		return err
	}
	defer client.Close()
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: &value})
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics = append(request.Topics, topic)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	response, err := request.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(response.Topics[0].ErrorCode)
	}
	if err != nil {
		return fmt.Errorf("testenv: creating a Kafka topic: %w", err)
	}
	return nil
}

// KafkaTopic makes a topic of a new name, with settings as "name=value".
func KafkaTopic(t testing.TB, url string, partitions int32, settings ...string) string {
	t.Helper()
	name := Name()
	Require(t, CreateKafkaTopic(t.Context(), url, name, partitions, settings...))
	return name
}

// Kcat returns the path of kcat, a Kafka client that shares no code with Handoff's.
func Kcat(t testing.TB) string {
	t.Helper()
	program, err := find("kcat")
	Require(t, err)
	return program
}
