// Package notify sends messages: to the URLs that descriptors name, to Slack, and by email.
//
// An author picks a URL and an admin a mail server, and the runner dials them. So the
// address that is really dialled is checked, and no redirect or proxy is followed.
package notify

import (
	"bytes"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
)

// Sender sends messages.
type Sender struct {
	*netguard.Guard
	// Channels has the orgs' settings for Slack and email.
	Channels authv1.NotificationServiceClient
	// SlackURL is the base of Slack's API, without a final slash.
	SlackURL string
	// Roots, if set, replaces the system's authorities for mail servers.
	Roots *x509.CertPool

	pace pacer
}

// ErrFinal marks a failure that another try would not mend.
var ErrFinal = errors.New("it will not be tried again")

// Timeout bounds one try.
const Timeout = 10 * time.Second

// Post sends JSON. Its error does not quote the URL, which may be a credential.
func (s *Sender) Post(ctx context.Context, target string, headers map[string]string, body []byte) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("the target is not a URL; %w", ErrFinal)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "Trestle")
	for name, value := range headers {
		req.Header.Set(name, value)
	}
	client := http.Client{
		Timeout: Timeout, Transport: &http.Transport{DialContext: s.DialContext, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	resp, err := client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok && errors.Is(err, netguard.ErrBarred) {
		return fmt.Errorf("%w; %w", failure.Err, ErrFinal)
	} else if ok {
		return failure.Err
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch code := resp.StatusCode; {
	case code < 300:
		return nil
	case code >= 500, code == http.StatusRequestTimeout, code == http.StatusTooManyRequests:
		return fmt.Errorf("the target answered %d", code)
	default:
		return fmt.Errorf("the target answered %d; %w", code, ErrFinal)
	}
}
