package event

import "context"

type causeKey struct{}

// WithCause returns a context under which enqueued events get this cause.
func WithCause(ctx context.Context, cause string) context.Context {
	return context.WithValue(ctx, causeKey{}, cause)
}

// CauseOf returns the cause that [WithCause] set, or "".
func CauseOf(ctx context.Context) string {
	cause, _ := ctx.Value(causeKey{}).(string)
	return cause
}
