package webhook

import (
	"net/http"
	"testing"
	"time"
)

// The vector is the one with which the Standard Webhooks project tests its reference libraries.
func TestSignatureMatchesThePublishedVector(t *testing.T) {
	signers, err := parseSecrets([]string{"whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"})
	if err != nil {
		t.Fatal(err)
	}
	header := http.Header{}
	err = sign(header, signers, "msg_p5jXN8AQM9LWM0D4loKWxJek", time.Unix(1614265330, 0), []byte(`{"test": 2432232314}`))
	if err != nil || header.Get("webhook-signature") != "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=" ||
		header.Get("webhook-timestamp") != "1614265330" {
		t.Errorf("got %v, %v", header, err)
	}
}
