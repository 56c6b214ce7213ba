package rabbitmq

import (
	"bufio"
	"net"
	"sync"
)

// A corkable socket gathers writes on request. The client flushes after each message, and
// a system call for each costs both ends more than the message does.
type corkable struct {
	net.Conn

	mu     sync.Mutex
	buffer *bufio.Writer
	corks  int
}

func newCorkable(conn net.Conn) *corkable {
	return &corkable{Conn: conn, buffer: bufio.NewWriterSize(conn, 64<<10)}
}

func (c *corkable) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, err := c.buffer.Write(data)
	if err == nil && c.corks == 0 {
		err = c.buffer.Flush()
	}
	return n, err
}

// cork holds writes back until the buffer is full or anyone calls uncork, so its caller must await no answer before that.
func (c *corkable) cork() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corks++
}

func (c *corkable) uncork() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corks--
	return c.buffer.Flush()
}
