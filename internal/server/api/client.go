package api

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
)

// EndpointFile is where in its state folder a running server tells clients on its machine how to reach it.
const EndpointFile = "client.json"

// Endpoint is a server and a credential for it.
type Endpoint struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	Token   string `json:"token"`
	// Host, if set, is the only machine on which the URL means this server. Others share the state folder.
	Host string `json:"host,omitempty"`
	// Certificate, if set, is the only one to accept, under whatever name. It is in DER.
	Certificate []byte `json:"certificate,omitempty"`
}

// Error is a server's refusal.
type Error huma.ErrorModel

func (e *Error) Error() string {
	if len(e.Errors) > 0 && e.Errors[0] != nil {
		where := e.Errors[0].Location
		return where[strings.IndexByte(where, '.')+1:] + ": " + e.Errors[0].Message
	}
	return cmp.Or(e.Detail, http.StatusText(e.Status))
}

// ErrUnreachable is in the error when no server has answered.
var ErrUnreachable = errors.New("no server answers")

// Client calls a server. Any goroutine may use it.
type Client struct {
	// Find is called before each try, since a server that restarts may move.
	Find func() (Endpoint, error)
	// RetryFor is how long to keep trying. It is safe to repeat any request but a submission with no key.
	RetryFor time.Duration

	mutex  sync.Mutex
	http   *http.Client
	pinned []byte
}

// Call sends body, unless that is nil, and returns the reply. The path follows Prefix.
func Call[Reply any](ctx context.Context, c *Client, method, path string, body any) (reply Reply, err error) {
	err = c.Do(ctx, method, path, body, func(r io.Reader) error { return json.NewDecoder(r).Decode(&reply) })
	return reply, err
}

// Do is Call for a reply of any kind. If read fails, it is called again on the next try.
func (c *Client) Do(ctx context.Context, method, path string, body any, read func(io.Reader) error) (err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return err
		}
	}
	deadline := time.Now().Add(c.RetryFor)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := c.try(ctx, method, path, encoded, read)
		refusal, _ := errors.AsType[*Error](err)
		busy := refusal != nil && (refusal.Status == http.StatusTooManyRequests || refusal.Status == http.StatusServiceUnavailable)
		if !busy && !errors.Is(err, ErrUnreachable) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

func (c *Client) try(ctx context.Context, method, path string, body []byte, read func(io.Reader) error) error {
	endpoint, err := c.Find()
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, strings.TrimRight(endpoint.URL, "/")+Prefix+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+endpoint.Token)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.httpClient(endpoint.Certificate).Do(request)
	if _, misnamed := errors.AsType[x509.HostnameError](err); misnamed {
		return fmt.Errorf("%s: %w; use a name that the certificate is for", endpoint.URL, errors.Unwrap(err))
	} else if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%s: %w; set SSL_CERT_FILE to the certificate that signed the server's", endpoint.URL, errors.Unwrap(err))
	} else if err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("%w at %s (%w); check that motley serve is running", ErrUnreachable, endpoint.URL, errors.Unwrap(err)))
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		if now, err := c.Find(); response.StatusCode == http.StatusUnauthorized && err == nil && now.Token != endpoint.Token {
			return fmt.Errorf("%w: it has just restarted", ErrUnreachable)
		}
		return refusalIn(response, endpoint.URL)
	}
	err = read(response.Body)
	if _, broken := errors.AsType[*net.OpError](err); broken || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%w at %s: its reply was cut short", ErrUnreachable, endpoint.URL)
	} else if _, foreign := errors.AsType[*json.SyntaxError](err); foreign {
		return fmt.Errorf("%s answers, but not as Motley does; check the address", endpoint.URL)
	}
	return err
}

// refusalIn tells the server's own refusals from those of a proxy, or of something else at its address.
func refusalIn(response *http.Response, address string) error {
	refusal := &Error{}
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(refusal) // anything else leaves it empty
	refusal.Status = response.StatusCode
	switch {
	case refusal.Detail != "" || refusal.Status == http.StatusTooManyRequests:
		return refusal
	case refusal.Status >= http.StatusBadGateway && refusal.Status <= http.StatusGatewayTimeout:
		return fmt.Errorf("%w behind %s (%s); check that motley serve is running", ErrUnreachable, address, response.Status)
	case refusal.Status < http.StatusBadRequest:
		return fmt.Errorf("%s redirects to %s; give the server's own address", address, response.Header.Get("Location"))
	}
	return fmt.Errorf("%s answers %s, which is not from Motley's API; check the address, and whether it needs https", address, response.Status)
}

// httpClient accepts only the given certificate, unless that is nil.
func (c *Client) httpClient(certificate []byte) *http.Client {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.http == nil || !bytes.Equal(certificate, c.pinned) {
		transport := http.DefaultTransport.(*http.Transport).Clone()
		transport.ResponseHeaderTimeout = 2 * time.Minute
		transport.MaxIdleConnsPerHost = 64
		if certificate != nil {
			// The check of names is replaced by a stricter one, as the certificate is rarely for the loopback address.
			transport.TLSClientConfig = &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(s tls.ConnectionState) error {
				if !bytes.Equal(s.PeerCertificates[0].Raw, certificate) {
					return x509.UnknownAuthorityError{Cert: s.PeerCertificates[0]}
				}
				return nil
			}}
		}
		// Following a redirect would turn a submission into a listing, which would pass for success.
		stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
		c.http = &http.Client{Transport: transport, CheckRedirect: stay}
		c.pinned = certificate
	}
	return c.http
}
