// Package chaos has only tests. They run the whole chain as processes, from a browser to a consumer, strike it
// with faults, and compare what the clients were told with the final rows. "make chaos" and "make soak" start them.
package chaos
