// Package checker has only tests. They run the real binary between real databases and destinations, with
// contending writers and crashes of every part, and compare what arrived with what committed.
package checker
